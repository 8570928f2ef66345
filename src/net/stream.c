#include "net/stream.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"

/* Bytes move to the front only once as many have left, so each moves at most once on average. */
static uint8_t *backlog_reserve(struct backlog *backlog, size_t size)
{
    size_t end = backlog->start + backlog->size;
    if (size > backlog->capacity - end && backlog->start > backlog->size) {
        memcpy(backlog->bytes, backlog->bytes + backlog->start, backlog->size);
        backlog->start = 0;
        end = backlog->size;
    }
    bool has_room = array_reserve((void *)&backlog->bytes, &backlog->capacity, end + size, 1);
    return has_room ? backlog->bytes + end : NULL;
}

static void backlog_drop(struct backlog *backlog, size_t size)
{
    assert(size <= backlog->size);
    backlog->size -= size;
    backlog->start = backlog->size > 0 ? backlog->start + size : 0;
}

static void backlog_trim(struct backlog *backlog)
{
    if (backlog->size == 0) {
        free(backlog->bytes);
        *backlog = (struct backlog){0};
    }
}

void stream_trim(struct stream *stream)
{
    backlog_trim(&stream->outgoing);
    backlog_trim(&stream->incoming);
}

void stream_clear(struct stream *stream)
{
    free(stream->outgoing.bytes);
    free(stream->incoming.bytes);
    *stream = (struct stream){0};
}

static uint64_t written(const struct stream *stream)
{
    return stream->confirmed + stream->outgoing.size;
}

static void take_answer(struct stream *stream, const struct frame *frame)
{
    backlog_drop(&stream->outgoing, frame->received - stream->confirmed);
    stream->confirmed = frame->received;
    stream->credit = frame->limit;
    if (frame->wanted_pass > stream->pass || stream->sent < stream->confirmed) {
        stream->sent = stream->asked_at = stream->confirmed;
    }
    stream->pass = frame->wanted_pass > stream->pass ? frame->wanted_pass : stream->pass;
}

static bool take_bytes(struct stream *stream, const struct frame *frame)
{
    if (frame->offset > stream->received) {
        /* The rest of this pass follows the same gap, and must not start a pass each. */
        stream->owes_answer |= stream->wanted_pass <= frame->pass;
        stream->wanted_pass = frame->pass + 1;
    } else if (frame->offset + frame->size > stream->received) {
        size_t known = stream->received - frame->offset;
        size_t size = frame->size - known;
        uint8_t *place = backlog_reserve(&stream->incoming, size);
        if (place == NULL) {
            return false;
        }
        memcpy(place, frame->bytes + known, size);
        stream->incoming.size += size;
        stream->received += size;
    }
    return true;
}

enum stream_news stream_take(struct stream *stream, const struct frame *frame)
{
    if (frame->serial <= stream->newest_serial) {
        return STREAM_OLD;
    }
    if (frame->received < stream->confirmed || frame->received > written(stream) ||
        frame->offset + frame->size > stream->limit) {
        return STREAM_BROKEN;
    }
    stream->newest_serial = frame->serial;
    stream->owes_answer |= frame->kind != FRAME_DATA;
    take_answer(stream, frame);
    return take_bytes(stream, frame) ? STREAM_NEW : STREAM_BROKEN;
}

void stream_consume(struct stream *stream, size_t size)
{
    backlog_drop(&stream->incoming, size);
}

size_t stream_room(const struct stream *stream, size_t window)
{
    uint64_t end = stream->confirmed + window;
    end = stream->credit < end ? stream->credit : end;
    return stream->sent == written(stream) && end > stream->sent ? end - stream->sent : 0;
}

uint8_t *stream_reserve(struct stream *stream, size_t size)
{
    return backlog_reserve(&stream->outgoing, size);
}

void stream_append(struct stream *stream, size_t size)
{
    stream->outgoing.size += size;
}

bool stream_next(struct stream *stream, size_t window, size_t most, struct frame *out)
{
    uint64_t unsent = written(stream) - stream->sent;
    size_t size = unsent < most ? unsent : most;
    uint64_t limit = stream->received - stream->incoming.size + window;
    if (size == 0 && !stream->owes_answer && !stream->must_ask &&
        limit < stream->limit + window / 2) {
        return false;
    }
    stream->limit = limit > stream->limit ? limit : stream->limit;
    bool asks = stream->must_ask || stream->sent + size - stream->asked_at >= window / 4;
    *out = (struct frame){.kind = asks ? FRAME_ASK : FRAME_DATA,
                          .offset = stream->sent,
                          .pass = stream->pass,
                          .size = size,
                          .received = stream->received,
                          .limit = stream->limit,
                          .wanted_pass = stream->wanted_pass};
    if (size > 0) {
        out->bytes =
            stream->outgoing.bytes + stream->outgoing.start + (stream->sent - stream->confirmed);
    }
    stream->sent += size;
    stream->asked_at = asks ? stream->sent : stream->asked_at;
    stream->told_received = stream->received;
    stream->owes_answer = stream->must_ask = false;
    return true;
}
