/* Recognises the files that people mistake for safetensors. */
#include <string.h>

#include "base/text.h"
#include "tensor/manifest_private.h"

#define FROM_TORCH                                                                                 \
    "load it in Python and save its state dict with safetensors.torch.save_file(tensors, PATH)"
#define FROM_NUMPY "save the arrays by name with safetensors.numpy.save_file(arrays, PATH)"
#define FROM_OTHER "load it in its own framework and " FROM_NUMPY

const char *file_kind_advice(const unsigned char *start, size_t size)
{
    static const struct {
        const char *magic;
        const char *further_on;
        const char *advice;
    } kinds[] = {
        {"PK\3\4", ".npy", "is a NumPy .npz archive, not a safetensors file; " FROM_NUMPY},
        {"PK\3\4", ".pkl", "was written by torch.save, and is not a safetensors file; " FROM_TORCH},
        {"PK\3\4", "", "is a zip archive, not a safetensors file; unpack it, or " FROM_OTHER},
        {"\x93NUMPY", "", "is a NumPy .npy array, not a safetensors file; " FROM_NUMPY},
        {"\x89HDF", "", "is an HDF5 file, not a safetensors file; " FROM_OTHER},
        {"GGUF", "", "is a GGUF file, not a safetensors file; " FROM_OTHER},
        {"\x1f\x8b", "", "is compressed; unpack it with gunzip"},
        {"version ", "git-lfs", "is a Git LFS pointer, not the model itself; run `git lfs pull`"},
        {"<", "html", "is a web page, not a model; download the file itself"},
        {"{", "\"weight_map\"", "is the index of a sharded model; join the shards into one file"},
    };
    if (size == 0) {
        return "is empty; copy or save the model again";
    }
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        size_t length = strlen(kinds[i].magic);
        if (size >= length && memcmp(start, kinds[i].magic, length) == 0 &&
            memmem(start, size, kinds[i].further_on, strlen(kinds[i].further_on)) != NULL) {
            return kinds[i].advice;
        }
    }
    if (size <= LENGTH_BYTES) {
        return "is cut short; copy or save the model again";
    }
    if (start[0] == 0x80 && start[1] >= 2 && start[1] <= 5) {
        return "is a Python pickle, as older torch.save wrote, not a safetensors file; " FROM_TORCH;
    }
    return "is not a safetensors file; check the path, or " FROM_OTHER;
}
