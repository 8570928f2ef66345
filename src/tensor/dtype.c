#include "tensor/dtype.h"

#include <assert.h>
#include <string.h>

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "tensors are used as they are stored");

static const struct {
    const char *name;
    size_t width;
    int file_order;
} dtypes[DTYPE_COUNT] = {
    [DTYPE_U64] = {"U64", 8, 0},    [DTYPE_I64] = {"I64", 8, 1}, [DTYPE_F64] = {"F64", 8, 2},
    [DTYPE_F32] = {"F32", 4, 3},    [DTYPE_U32] = {"U32", 4, 4}, [DTYPE_I32] = {"I32", 4, 5},
    [DTYPE_BF16] = {"BF16", 2, 6},  [DTYPE_F16] = {"F16", 2, 7}, [DTYPE_U16] = {"U16", 2, 8},
    [DTYPE_I16] = {"I16", 2, 9},    [DTYPE_I8] = {"I8", 1, 10},  [DTYPE_U8] = {"U8", 1, 11},
    [DTYPE_BOOL] = {"BOOL", 1, 12},
};

size_t dtype_width(enum dtype dtype)
{
    return dtypes[dtype].width;
}

bool dtype_is_float(enum dtype dtype)
{
    return dtype <= DTYPE_BF16;
}

const char *dtype_name(enum dtype dtype)
{
    return dtypes[dtype].name;
}

bool dtype_parse(const char *name, enum dtype *out)
{
    for (enum dtype dtype = 0; dtype < DTYPE_COUNT; dtype++) {
        if (strcmp(name, dtypes[dtype].name) == 0) {
            *out = dtype;
            return true;
        }
    }
    return false;
}

int dtype_file_order(enum dtype dtype)
{
    return dtypes[dtype].file_order;
}
