/* Element types. The numbers equal those of roundel.h. */
#ifndef ROUNDEL_TENSOR_DTYPE_H
#define ROUNDEL_TENSOR_DTYPE_H

#include <stdbool.h>
#include <stddef.h>

enum dtype {
    DTYPE_F64,
    DTYPE_F32,
    DTYPE_F16,
    DTYPE_BF16,
    DTYPE_I64,
    DTYPE_I32,
    DTYPE_I16,
    DTYPE_I8,
    DTYPE_U64,
    DTYPE_U32,
    DTYPE_U16,
    DTYPE_U8,
    DTYPE_BOOL,
    DTYPE_COUNT
};

size_t dtype_width(enum dtype dtype);
bool dtype_is_float(enum dtype dtype);

/* As safetensors spells it: "F32". */
const char *dtype_name(enum dtype dtype);
bool dtype_parse(const char *name, enum dtype *out);

/* A safetensors file holds tensors in rising order of this number, which aligns them all. */
int dtype_file_order(enum dtype dtype);

#endif
