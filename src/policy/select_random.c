/* A uniform draw. Stored runs depend on its exact sequence. */
#include "policy/selector.h"

enum status choose_at_random(struct selection *selection, struct error *err)
{
    (void)err;
    rng_shuffle(&selection->rng, selection->candidates, selection->count);
    return STATUS_OK;
}

const struct selector selector_random = {
    .name = "random", .count = COUNT_REQUIRED, .choose = choose_at_random};
