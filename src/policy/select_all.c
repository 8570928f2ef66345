/* Everyone. Without a count the core also keeps a seat for the dead, and for whoever joins later.
 */
#include "policy/selector.h"

static enum status choose_everyone(struct selection *selection, struct error *err)
{
    (void)selection;
    (void)err;
    return STATUS_OK;
}

const struct selector selector_all = {
    .name = "all", .count = COUNT_REFUSED, .choose = choose_everyone};
