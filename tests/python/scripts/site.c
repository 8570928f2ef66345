/* The least of sites, built against an installed Roundel. */
#include <roundel.h>
#include <stdio.h>

int main(void)
{
    float w = 0;
    const uint64_t shape[] = {1};
    struct roundel_site *site = NULL;
    struct roundel_error err;
    enum roundel_task task = ROUNDEL_TRAIN;
    bool ok = roundel_site_create(NULL, NULL, &site, &err) == ROUNDEL_OK &&
              roundel_site_add_tensor(site, "w", ROUNDEL_F32, shape, 1, ROUNDEL_PARAMETER, &w,
                                      &err) == ROUNDEL_OK &&
              roundel_site_join(site, &err) == ROUNDEL_OK;
    while (ok && task != ROUNDEL_DONE) {
        ok = roundel_site_next(site, &task, &err) == ROUNDEL_OK;
        if (ok && task == ROUNDEL_TRAIN) {
            w += 1;
            ok = roundel_site_submit(site, 1, NULL, 0, &err) == ROUNDEL_OK;
        }
    }
    if (!ok) {
        fprintf(stderr, "%s\n", err.message);
    }
    roundel_site_destroy(site);
    return ok ? 0 : 1;
}
