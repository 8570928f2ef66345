#include "policy/pieces.h"

void pieces_open(struct pieces *pieces, const struct sink *sink)
{
    pieces->sink = sink;
    pieces->filled = 0;
    (void)fegetenv(&pieces->host);
    (void)fesetenv(FE_DFL_ENV);
}

static enum status flush(struct pieces *pieces, struct error *err)
{
    size_t size = pieces->filled;
    pieces->filled = 0;
    return pieces->sink->write(pieces->sink->context, pieces->bytes, size, err);
}

enum status pieces_add(struct pieces *pieces, size_t size, struct error *err)
{
    pieces->filled += size;
    return pieces->filled >= PIECE_BYTES ? flush(pieces, err) : STATUS_OK;
}

enum status pieces_close(struct pieces *pieces, enum status status, struct error *err)
{
    (void)fesetenv(&pieces->host);
    return status == STATUS_OK && pieces->filled > 0 ? flush(pieces, err) : status;
}
