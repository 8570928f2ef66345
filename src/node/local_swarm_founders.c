#include <stdlib.h>
#include <unistd.h>

#include "node/local_swarm.h"
#include "node/swarm_terms.h"
#include "store/names.h"

static enum status copy_founders(const struct swarm_terms *terms, struct founder **out,
                                 struct error *err)
{
    struct founder *founders = calloc(terms->founder_count, sizeof *founders);
    enum status status = founders != NULL ? STATUS_OK : FAIL_MEMORY(err);
    for (size_t i = 0; status == STATUS_OK && i < terms->founder_count; i++) {
        text_copy(founders[i].name, NAME_SIZE, terms->founders[i].name);
        status = endpoint_parse(terms->founders[i].address, &founders[i].endpoint, err);
    }
    if (status != STATUS_OK) {
        free(founders);
        return status;
    }
    *out = founders;
    return STATUS_OK;
}

enum status local_swarm_founders(const char *dir, struct founder **out, size_t *out_count,
                                 struct error *err)
{
    char path[PATH_MAX];
    struct invite *invite;
    struct swarm_terms terms;
    *out = NULL;
    *out_count = 0;
    TRY(path_join(path, dir, RUN_SITES "/site-1" LOCAL_INVITE_SUFFIX, err));
    if (access(path, F_OK) != 0) {
        return STATUS_OK;
    }
    TRY(invite_read(path, &invite, err));
    enum status status = swarm_terms_read(invite, path, &terms, err);
    if (status == STATUS_OK) {
        *out_count = terms.founder_count;
        status = copy_founders(&terms, out, err);
        swarm_terms_clear(&terms);
    }
    invite_destroy(invite);
    return status;
}
