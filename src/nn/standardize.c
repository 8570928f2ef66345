#include "nn/standardize.h"

#include <math.h>
#include <stdlib.h>

/* A variance below this share of the mean square is lost in the rounding of 32-bit inputs. */
#define CONSTANT_BELOW 1e-14

enum status standardizer_open(struct standardizer *standardizer, size_t channels, size_t pixels,
                              struct error *err)
{
    double *memory = calloc(3 * channels, sizeof *memory);
    if (memory == NULL) {
        return FAIL_MEMORY(err);
    }
    *standardizer = (struct standardizer){
        .channels = channels,
        .pixels = pixels,
        .mean = memory,
        .mean_square = memory + channels,
        .scale = memory + 2 * channels,
    };
    return STATUS_OK;
}

void standardizer_close(struct standardizer *standardizer)
{
    free(standardizer->mean);
}

bool standardizer_is_set(const struct standardizer *standardizer)
{
    for (size_t c = 0; c < standardizer->channels; c++) {
        if (standardizer->mean_square[c] != 0) {
            return true;
        }
    }
    return false;
}

/* Sums distances from each channel's first value, so that a constant column stays exactly constant
 * and a large offset costs no digits. */
void standardizer_measure(struct standardizer *standardizer, const struct dataset *data, float *row)
{
    size_t pixels = standardizer->pixels;
    double *origins = standardizer->scale;
    double *sums = standardizer->mean;
    double *squares = standardizer->mean_square;
    for (uint32_t example = 0; example < data->count; example++) {
        dataset_gather(data, &example, 1, row);
        for (size_t c = 0; c < standardizer->channels; c++) {
            if (example == 0) {
                origins[c] = row[c * pixels];
                sums[c] = squares[c] = 0;
            }
            double sum = 0;
            double square = 0;
            for (size_t p = 0; p < pixels; p++) {
                double distance = row[c * pixels + p] - origins[c];
                sum += distance;
                square += distance * distance;
            }
            sums[c] += sum;
            squares[c] += square;
        }
    }
    double count = (double)data->count * (double)pixels;
    for (size_t c = 0; c < standardizer->channels; c++) {
        double shift = sums[c] / count;
        double variance = squares[c] / count - shift * shift;
        double mean = origins[c] + shift;
        standardizer->mean[c] = mean;
        standardizer->mean_square[c] = mean * mean + variance;
    }
}

void standardizer_prepare(struct standardizer *standardizer)
{
    for (size_t c = 0; c < standardizer->channels; c++) {
        double mean_square = standardizer->mean_square[c];
        double variance = mean_square - standardizer->mean[c] * standardizer->mean[c];
        /* Nothing was learnt from a constant column, so it has no say, whatever it holds later. */
        standardizer->scale[c] = variance > CONSTANT_BELOW * mean_square ? 1 / sqrt(variance) : 0;
    }
}

void standardizer_apply(const struct standardizer *standardizer, float *rows, size_t count)
{
    for (size_t example = 0; example < count; example++) {
        for (size_t c = 0; c < standardizer->channels; c++) {
            for (size_t p = 0; p < standardizer->pixels; p++, rows++) {
                *rows = (float)((*rows - standardizer->mean[c]) * standardizer->scale[c]);
            }
        }
    }
}
