#include <errno.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "net/tether.h"
#include "net/tunnel_state.h"

enum {
    REOPEN_MS = 500,
    ASK_MS = 1500, /* A site's question mends any loss, in either direction. */
    SILENT_MS = 4000,
    FORGET_MS = 2 * LIMIT_STALL_MS,
    TRIM_MS = 500,
    HUMOUR_MS = 50,
    EVENTS_PER_TURN = 64,
};

static bool is_site(const struct tunnel *tunnel)
{
    return tunnel->options.invite != NULL;
}

/* One queue at the broker holds what all streams send, and a long one would look like a stall. */
static size_t window_of(const struct tunnel *tunnel)
{
    size_t share = LIMIT_WINDOWS_BYTES / tunnel->pipe_count;
    if (share > LIMIT_WINDOW_BYTES) {
        return LIMIT_WINDOW_BYTES;
    }
    return share > LIMIT_SMALLEST_WINDOW_BYTES ? share : LIMIT_SMALLEST_WINDOW_BYTES;
}

static void frame_send(struct tunnel *tunnel, const struct party *party, const uint8_t *id,
                       struct frame *frame)
{
    frame->from_site = is_site(tunnel);
    frame->bulk = tunnel->options.bulk;
    frame->serial = ++tunnel->serial;
    memcpy(frame->site, party->site, KEY_BYTES);
    memcpy(frame->stream, id, STREAM_ID_BYTES);
    if (frame_write(frame, party->secret, tunnel->message)) {
        broker_publish(tunnel->broker, party->topic, tunnel->message,
                       FRAME_OVERHEAD_BYTES + frame->size);
    }
}

static void pipe_set_busy(struct tunnel *tunnel, struct pipe *pipe, bool busy)
{
    if (busy && !pipe->is_busy) {
        TAILQ_INSERT_TAIL(&tunnel->busy, pipe, busy_neighbours);
    } else if (!busy && pipe->is_busy) {
        TAILQ_REMOVE(&tunnel->busy, pipe, busy_neighbours);
    }
    pipe->is_busy = busy;
}

static void pipe_close(struct tunnel *tunnel, struct pipe *pipe)
{
    struct party *party = pipe->party;
    size_t kept = 0;
    if (!pipe->far_ended) {
        frame_send(tunnel, party, pipe->id, &(struct frame){.kind = FRAME_CLOSE});
    }
    for (size_t i = 0; i < party->pipe_count; i++) {
        party->pipes[kept] = party->pipes[i];
        kept += party->pipes[i] != pipe;
    }
    party->pipe_count = kept;
    pipe_set_busy(tunnel, pipe, false);
    LIST_REMOVE(pipe, neighbours);
    tunnel->pipe_count--;
    (void)epoll_ctl(tunnel->epoll_fd, EPOLL_CTL_DEL, pipe->fd, NULL);
    close(pipe->fd);
    stream_clear(&pipe->stream);
    free(pipe);
}

/* Takes over `fd`. */
static struct pipe *pipe_open(struct tunnel *tunnel, struct party *party, const uint8_t *id, int fd)
{
    struct pipe *pipe = calloc(1, sizeof *pipe);
    struct epoll_event event = {.events = EPOLLIN | EPOLLET, .data.ptr = pipe};
    if (pipe == NULL || epoll_ctl(tunnel->epoll_fd, EPOLL_CTL_ADD, fd, &event) != 0) {
        free(pipe);
        close(fd);
        return NULL;
    }
    if (party->pipe_count == LIMIT_STREAMS_PER_SITE) {
        pipe_close(tunnel, party->pipes[0]);
    }
    *pipe = (struct pipe){.party = party, .fd = fd, .writable = true, .heard_ms = tunnel->now_ms};
    memcpy(pipe->id, id, STREAM_ID_BYTES);
    party->pipes[party->pipe_count++] = pipe;
    LIST_INSERT_HEAD(&tunnel->pipes, pipe, neighbours);
    tunnel->pipe_count++;
    pipe_set_busy(tunnel, pipe, true);
    return pipe;
}

void pipes_dial(struct tunnel *tunnel, int fd)
{
    uint8_t id[STREAM_ID_BYTES];
    if (!crypto_random(id, sizeof id)) {
        close(fd);
        return;
    }
    struct pipe *pipe = pipe_open(tunnel, &tunnel->own, id, fd);
    if (pipe != NULL) {
        pipe->opening = pipe->stream.must_ask = true;
    }
}

/* Room is watched only while it is lacking, or each read at the other end would wake this thread.
 */
static void pipe_set_writable(struct tunnel *tunnel, struct pipe *pipe, bool writable)
{
    struct epoll_event event = {.events = EPOLLIN | EPOLLET | (writable ? 0 : EPOLLOUT),
                                .data.ptr = pipe};
    pipe->writable = writable;
    (void)epoll_ctl(tunnel->epoll_fd, EPOLL_CTL_MOD, pipe->fd, &event);
}

/* Passes on what has come. The pipe may be gone afterwards. */
static void pipe_deliver(struct tunnel *tunnel, struct pipe *pipe)
{
    const struct backlog *incoming = &pipe->stream.incoming;
    while (pipe->writable && incoming->size > 0) {
        ssize_t size = send(pipe->fd, incoming->bytes + incoming->start, incoming->size,
                            MSG_DONTWAIT | MSG_NOSIGNAL);
        if (size < 0 && errno == EAGAIN) {
            pipe_set_writable(tunnel, pipe, false);
        } else { /* If nobody listens any more, what they wrote must still get through. */
            stream_consume(&pipe->stream, size < 0 ? incoming->size : (size_t)size);
        }
    }
    pipe_set_busy(tunnel, pipe, !pipe->far_ended);
    if (pipe->far_ended && incoming->size == 0) {
        pipe_close(tunnel, pipe);
    }
}

static int party_compare(const void *a, const void *b)
{
    return memcmp(a, b, KEY_BYTES); /* A party starts with its key. */
}

/* Whose frame it is; NULL, with nothing stored, unless that is proved. */
static struct party *party_prove(struct tunnel *tunnel, const struct frame *frame,
                                 const uint8_t *message, size_t size)
{
    struct party *own = &tunnel->own;
    struct party *const *known =
        is_site(tunnel) ? &own
                        : (struct party **)tfind(frame->site, &tunnel->parties, party_compare);
    if (known != NULL) {
        return frame_verify(message, size, (*known)->secret) ? *known : NULL;
    }
    struct party claimed = {0};
    memcpy(claimed.site, frame->site, KEY_BYTES);
    if (!frame_secret(tunnel->options.run_key, claimed.site, claimed.secret) ||
        !frame_verify(message, size, claimed.secret)) {
        return NULL;
    }
    tunnel_topic(tunnel, claimed.site, claimed.topic);
    struct party *party = malloc(sizeof *party);
    if (party != NULL) {
        *party = claimed;
        if (tsearch(party, &tunnel->parties, party_compare) == NULL) {
            free(party);
            party = NULL;
        }
    }
    return party;
}

static struct pipe *pipe_accept(struct tunnel *tunnel, struct party *party, const uint8_t *id)
{
    int fds[2];
    if (!tether_pair(fds)) {
        return NULL;
    }
    pthread_mutex_lock(&tunnel->mutex);
    bool taken =
        !tunnel->stopped && tunnel->options.accept(tunnel->options.context, fds[1], party->site);
    pthread_mutex_unlock(&tunnel->mutex);
    if (!taken) {
        close(fds[0]);
        close(fds[1]);
        return NULL;
    }
    return pipe_open(tunnel, party, id, fds[0]);
}

/* At a coordinator, for a stream that it does not have. A site's serials start from its wall clock,
 * so a frame that is not its newest is nearly always a replay. It opens nothing, and replays get
 * too few answers to crowd out other frames. A process whose clock is behind learns where to go on.
 */
static struct pipe *meet_unknown(struct tunnel *tunnel, struct party *party,
                                 const struct frame *frame, bool is_newest)
{
    if (frame->kind == FRAME_OPEN && is_newest) {
        return pipe_accept(tunnel, party, frame->stream);
    }
    if (frame->kind != FRAME_CLOSE &&
        (is_newest || tunnel->now_ms - party->humoured_ms >= HUMOUR_MS)) {
        struct frame answer = {.kind = frame->kind == FRAME_OPEN ? FRAME_STALE : FRAME_CLOSE,
                               .offset = party->newest_serial};
        party->humoured_ms = tunnel->now_ms;
        frame_send(tunnel, party, frame->stream, &answer);
    }
    return NULL;
}

static void pipe_take(struct tunnel *tunnel, struct pipe *pipe, const struct frame *frame)
{
    if (frame->kind == FRAME_STALE) {
        if (pipe->opening && frame->offset >= tunnel->serial) {
            tunnel->serial = frame->offset;
            pipe->stream.must_ask = true;
            pipe_set_busy(tunnel, pipe, true);
        }
        return;
    }
    if (frame->kind == FRAME_CLOSE) {
        pipe->far_ended = true;
        pipe_deliver(tunnel, pipe);
        return;
    }
    enum stream_news news = stream_take(&pipe->stream, frame);
    if (news == STREAM_BROKEN) {
        pipe_close(tunnel, pipe);
    } else if (news == STREAM_NEW) {
        if (is_site(tunnel)) {
            tunnel_note_silence(tunnel, false);
        }
        pipe->opening = false;
        pipe->moved_ms = frame->size > 0 ? tunnel->now_ms : pipe->moved_ms;
        pipe->heard_ms = tunnel->now_ms;
        pipe_deliver(tunnel, pipe);
    }
}

void pipes_receive(void *context, const uint8_t *message, size_t size)
{
    struct tunnel *tunnel = context;
    struct frame frame;
    if (!frame_read(message, size, &frame) || frame.from_site == is_site(tunnel) ||
        frame.bulk != tunnel->options.bulk) {
        return;
    }
    struct party *party = party_prove(tunnel, &frame, message, size);
    if (party == NULL) {
        return;
    }
    bool is_newest = frame.serial > party->newest_serial;
    party->newest_serial = is_newest ? frame.serial : party->newest_serial;
    struct pipe *pipe = NULL;
    for (size_t i = 0; i < party->pipe_count; i++) {
        if (memcmp(party->pipes[i]->id, frame.stream, STREAM_ID_BYTES) == 0) {
            pipe = party->pipes[i];
        }
    }
    if (pipe == NULL && !is_site(tunnel)) {
        pipe = meet_unknown(tunnel, party, &frame, is_newest);
    }
    if (pipe != NULL && !pipe->far_ended) {
        pipe_take(tunnel, pipe, &frame);
    }
}

void pipes_take_events(struct tunnel *tunnel)
{
    struct epoll_event events[EVENTS_PER_TURN];
    int count = epoll_wait(tunnel->epoll_fd, events, EVENTS_PER_TURN, 0);
    for (int i = 0; i < count; i++) {
        struct pipe *pipe = events[i].data.ptr;
        bool hung_up = (events[i].events & (EPOLLHUP | EPOLLERR)) != 0;
        pipe->readable |= hung_up || (events[i].events & EPOLLIN) != 0;
        if (!pipe->writable && (hung_up || (events[i].events & EPOLLOUT) != 0)) {
            pipe_set_writable(tunnel, pipe, true);
        }
        /* A site that hangs up has given up its request. A server's last answer still counts. */
        if (hung_up && is_site(tunnel)) {
            pipe_close(tunnel, pipe);
        } else {
            pipe_deliver(tunnel, pipe);
        }
    }
}

/* Reads no more than can leave at once, so that the rest waits in its writer. */
static void pipe_read(struct pipe *pipe, size_t window, size_t most)
{
    size_t room = stream_room(&pipe->stream, window);
    room = room < most ? room : most;
    if (!pipe->readable || pipe->read_out || room == 0) {
        return;
    }
    uint8_t *place = stream_reserve(&pipe->stream, room);
    ssize_t size = place != NULL ? recv(pipe->fd, place, room, MSG_DONTWAIT) : 0;
    if (size > 0) {
        stream_append(&pipe->stream, (size_t)size);
    } else if (size < 0 && errno == EAGAIN) {
        pipe->readable = false;
    } else {
        pipe->read_out = pipe->stream.must_ask = true;
    }
}

void pipes_send(struct tunnel *tunnel)
{
    while (!TAILQ_EMPTY(&tunnel->busy) && broker_has_room(tunnel->broker)) {
        struct pipe *pipe = TAILQ_FIRST(&tunnel->busy);
        size_t most = broker_message_bytes(tunnel->broker) - FRAME_OVERHEAD_BYTES;
        struct frame frame;
        pipe_set_busy(tunnel, pipe, false);
        pipe_read(pipe, window_of(tunnel), most);
        if (pipe->read_out && pipe->stream.outgoing.size == 0) {
            pipe_close(tunnel, pipe);
        } else if (stream_next(&pipe->stream, window_of(tunnel), most, &frame)) {
            frame.kind = pipe->opening ? FRAME_OPEN : frame.kind;
            pipe->asked_ms = frame.kind != FRAME_DATA ? tunnel->now_ms : pipe->asked_ms;
            pipe->moved_ms = frame.size > 0 ? tunnel->now_ms : pipe->moved_ms;
            frame_send(tunnel, pipe->party, pipe->id, &frame);
            pipe_set_busy(tunnel, pipe, true);
        }
    }
}

void pipes_sweep(struct tunnel *tunnel)
{
    struct pipe *next;
    for (struct pipe *pipe = LIST_FIRST(&tunnel->pipes); pipe != NULL; pipe = next) {
        next = LIST_NEXT(pipe, neighbours);
        struct stream *stream = &pipe->stream;
        int64_t silent_ms = tunnel->now_ms - pipe->heard_ms;
        int64_t gap_ms = pipe->opening ? REOPEN_MS : ASK_MS;
        bool in_vain =
            is_site(tunnel) && silent_ms >= SILENT_MS && broker_message_bytes(tunnel->broker) > 0;
        if (in_vain) {
            tunnel_note_silence(tunnel, true);
        }
        /* A new stream for blobs may have to wait behind other sites' payloads. */
        if (silent_ms >= FORGET_MS || (in_vain && pipe->opening && !tunnel->options.bulk)) {
            pipe_close(tunnel, pipe);
            continue;
        }
        stream->must_ask |=
            is_site(tunnel) && silent_ms >= gap_ms && tunnel->now_ms - pipe->asked_ms >= gap_ms;
        stream->owes_answer |= stream->received != stream->told_received;
        if ((stream->must_ask || stream->owes_answer) && !pipe->far_ended) {
            pipe_set_busy(tunnel, pipe, true);
        }
        if (tunnel->now_ms - pipe->moved_ms >= TRIM_MS) {
            stream_trim(stream);
        }
    }
}

void pipes_close_all(struct tunnel *tunnel)
{
    struct pipe *next;
    for (struct pipe *pipe = LIST_FIRST(&tunnel->pipes); pipe != NULL; pipe = next) {
        next = LIST_NEXT(pipe, neighbours);
        pipe_close(tunnel, pipe);
    }
}
