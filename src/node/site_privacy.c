#include "node/site_privacy.h"

#include <math.h>

#include "base/bulk.h"
#include "base/space.h"
#include "job/combinations.h"
#include "net/crypto.h"
#include "node/site_state.h"
#include "policy/privacy.h"

bool site_privacy_is_local(const struct site *site)
{
    return site->job->rules.privacy.local.clip > 0;
}

/* The rule goes into the site's own copy of the job, which nothing that it receives replaces. */
enum status site_insist_on_privacy(struct site *site, double clip, double noise, struct error *err)
{
    TRY(site_check_usable(site, err));
    if (site->sealed) {
        return FAIL(err, STATUS_INVALID, "privacy cannot change after joining; set it first");
    }
    if (!(clip >= 1 / LIMIT_CLIP && clip <= LIMIT_CLIP && noise > 0 && noise <= LIMIT_NOISE)) {
        return FAIL(err, STATUS_INVALID,
                    "privacy cannot have the clip %g and the noise %g; use a clip from %g to %g, "
                    "and noise above 0 and up to %g",
                    clip, noise, 1 / LIMIT_CLIP, LIMIT_CLIP, LIMIT_NOISE);
    }
    /* It holds even if the job is refused, so that a program that joins anyway is refused too. */
    struct local_privacy *rule = &site->job->rules.privacy.local;
    rule->clip = rule->clip > 0 ? fmin(rule->clip, clip) : clip;
    rule->noise = fmax(rule->noise, noise);
    return site_privacy_check_job(site, err);
}

enum status site_privacy_check_job(const struct site *site, struct error *err)
{
    if (job_check_combinations(site->job, false, err) != STATUS_OK) {
        return FAIL(err, STATUS_INVALID, "this site cannot have its privacy in the job \"%s\": %s",
                    site->job->name, err->message);
    }
    return STATUS_OK;
}

void site_privacy_explain(const struct site *site)
{
    const struct privacy_rule *rule = &site->job->rules.privacy;
    const struct manifest *weights = layout_weights(site->model.layout);
    if (site_index(site) > 0 || (rule->clip == 0 && rule->local.clip == 0)) {
        return; /* Under `roundel run` the first speaks for all. */
    }
    if (rule->local.clip > 0) {
        log_write(&site->hooks.logger, LOG_INFO, NULL,
                  "local privacy: each change is clipped to %g and gets noise of deviation %g",
                  rule->local.clip, rule->local.clip * rule->local.noise);
    }
    for (size_t i = 0; i < manifest_count(weights); i++) {
        if (!layout_is_parameter(site->model.layout, manifest_at(weights, i))) {
            log_write(&site->hooks.logger, LOG_WARNING, NULL,
                      "under privacy only floating-point parameters learn, so changes to %.200s "
                      "and other buffers are dropped; replace BatchNorm with GroupNorm, or keep "
                      "its statistics local",
                      manifest_at(weights, i)->name);
            return;
        }
    }
}

enum status site_privacy_check_founding(const struct site *site, struct error *err)
{
    if (site_privacy_is_local(site) && site->round > 0) {
        return FAIL(err, STATUS_FAILED,
                    "the coordinator asks for a first model, but this site has trained its own, "
                    "which would leave without noise; start the site again");
    }
    return STATUS_OK;
}

void site_privacy_begin(struct site *site)
{
    site->private_start = site_privacy_is_local(site) ? blob_retain(site->weights) : NULL;
}

void site_privacy_end(struct site *site)
{
    blob_release(site->private_start);
    site->private_start = NULL;
}

/* Only a simulation, which protects nobody and must repeat, takes it from the seed. */
static enum status draw_secret(const struct site *site, struct secret *out, struct error *err)
{
    if (site_is_fed(site)) {
        struct privacy_secrets secrets = privacy_secrets_of_seed(site->job->rules.seed);
        uint64_t number = (uint64_t)site->round << 32 | site->fed.client;
        return secret_derive(&secrets.noise, "local noise", number, out) ? STATUS_OK
                                                                         : FAIL_MEMORY(err);
    }
    return crypto_random(out, sizeof *out)
               ? STATUS_OK
               : FAIL(err, STATUS_FAILED, "this machine gives no random numbers for privacy noise");
}

static enum status protect(struct site *site, struct blob *plain, struct blob **out,
                           struct error *err)
{
    const struct layout *layout = site->model.layout;
    struct secret noise;
    TRY(draw_secret(site, &noise, err));
    struct filling room = {
        .place = {.ref.size = manifest_blob_bytes(layout_weights(layout)), .name = "the update"}};
    TRY(arena_take(site_arena(site), true, &room.place, err));
    enum status status =
        privacy_protect(&site->job->rules.privacy.local, &noise, layout, site->private_start, plain,
                        &(struct sink){filling_write, &room}, err);
    if (status != STATUS_OK) {
        room.place.release(room.place.context);
        return status;
    }
    room.place.ref.digest = bulk_digest(room.place.memory, room.place.ref.size);
    return blob_create(&room.place, out, err);
}

enum status site_privacy_protect(struct site *site, struct blob **update, struct error *err)
{
    if (!site_privacy_is_local(site)) {
        return STATUS_OK;
    }
    struct blob *plain = *update;
    *update = NULL;
    enum status status = protect(site, plain, update, err);
    blob_release(plain);
    return status;
}
