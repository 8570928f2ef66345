/* A packed update for a small model of every kind of tensor, or just its chunks. What passes the
 * checks must still do so once packed again by any codec. */
#include "tensor/codec.h"
#include "fuzz.h"
#include "tensor/update.h"

enum { LOSSY_VALUES = 70 };

static const struct layout *model(void)
{
    static const struct {
        const char *name;
        enum dtype dtype;
        uint64_t size;
        enum role role;
    } tensors[] = {{"a", DTYPE_F64, LOSSY_VALUES, ROLE_PARAMETER},
                   {"b", DTYPE_F32, LOSSY_VALUES, ROLE_PARAMETER},
                   {"c", DTYPE_F32, 3, ROLE_BUFFER},
                   {"d", DTYPE_F32, 0, ROLE_PARAMETER},
                   {"e", DTYPE_F16, LOSSY_VALUES, ROLE_PARAMETER},
                   {"f", DTYPE_U8, 5, ROLE_BUFFER}};
    static struct layout *layout;
    struct error err;
    if (layout == NULL) {
        MUST(layout_create(&layout, &err));
        for (size_t i = 0; i < COUNT_OF(tensors); i++) {
            MUST(layout_add(layout, tensors[i].name, tensors[i].dtype, &tensors[i].size, 1,
                            tensors[i].role, NULL, &err));
        }
        MUST(layout_seal(layout, &err));
    }
    return layout;
}

/* Whatever passes the checks still does after any codec. One that leaves nothing out keeps it. */
static void check_repacks(const struct blob *update)
{
    struct error err;
    for (enum codec_kind kind = CODEC_F16; kind <= CODEC_TOPK + 1; kind++) {
        float residual[3 * LOSSY_VALUES] = {0};
        bool exact = kind > CODEC_TOPK;
        struct coding coding = {{exact ? CODEC_TOPK : kind, 0.1}, model(), NULL};
        struct blob *packed;
        struct blob *again;
        struct update *opened;
        MUST(codec_pack_update(&coding, update, exact ? NULL : residual, &packed, &err));
        MUST(codec_unpack_update(&coding, packed, NULL, &again, &err));
        MUST(update_open(again, model(), NULL, &opened, &err));
        CHECK(!exact || blob_ref_equal(blob_ref(again), blob_ref(update)));
        update_close(opened);
        blob_release(again);
        blob_release(packed);
    }
}

bool fuzz_one(const uint8_t *bytes, size_t size)
{
    struct error err;
    struct coding coding = {.layout = model()};
    struct blob *packed;
    struct blob *whole = NULL;
    struct update *update = NULL;
    if (size == 0) {
        return false;
    }
    MUST(blob_adopt(fuzz_text(bytes, size), size, "the update", &packed, &err));
    bool unpacked =
        ACCEPTS(codec_unpack_weights(&coding, packed, NULL, &whole, &err), STATUS_MISMATCH) ||
        ACCEPTS(codec_unpack_update(&coding, packed, NULL, &whole, &err), STATUS_MISMATCH);
    bool good =
        unpacked && ACCEPTS(update_open(whole, model(), NULL, &update, &err), STATUS_MISMATCH);
    if (good && whole != packed) {
        check_repacks(whole);
    }
    update_close(update);
    blob_release(whole);
    blob_release(packed);
    return good;
}
