#include <math.h>

#include "policy/method.h"

bool claims_are_sound(const struct site_part *part, const double claims[CLAIMS])
{
    for (size_t i = 0; i < CLAIMS; i++) {
        if (!isfinite(claims[i])) {
            return false;
        }
    }
    return part->is_sound(claims);
}

enum status method_read_claims(const struct method *method, const struct update *update,
                               double out[CLAIMS], struct error *err)
{
    const struct strategy *strategy = method->strategy;
    if (strategy->part == NULL || strategy->part->claim == NULL) {
        return STATUS_OK;
    }
    const struct blob *blob;
    const struct tensor *tensor = update_extra(update, CLAIMS_NAME, &blob);
    if (tensor == NULL || tensor->dtype != DTYPE_F64 || tensor->elements != CLAIMS) {
        return FAIL(err, STATUS_MISMATCH, "it lacks the figures that %s weighs by", strategy->name);
    }
    TRY(blob_read(blob, tensor->offset, out, tensor->bytes, err));
    return claims_are_sound(strategy->part, out)
               ? STATUS_OK
               : FAIL(err, STATUS_MISMATCH, "its figures for %s are impossible", strategy->name);
}
