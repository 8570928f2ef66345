/* What a codec saves, for a clock that has to know before anything is packed. Any thread. */
#ifndef ROUNDEL_TENSOR_CODEC_SIZE_H
#define ROUNDEL_TENSOR_CODEC_SIZE_H

#include "tensor/codec.h"

/* About the size of a packed update in which every value has changed, without extras. */
uint64_t codec_usual_bytes(struct codec codec, const struct layout *layout);

#endif
