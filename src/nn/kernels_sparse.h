/* The kernels that skip zeros. A file includes this one after kernels_body.h, and after defining
 *
 *   append_nonzero   writes the factors that are not zero, and their places, and counts them */

enum { PATCH_STRIPS = 9 };

static TARGET void list(const struct pooled_gradients *from, struct patches *to)
{
    struct pooled_gradients p = *from;
    float *factors = to->factors;
    uint32_t *places = to->places;
    bits lanes = ramp() * p.next_lane;
    size_t count = 0;
    for (size_t w = 0; w < p.windows; w++) {
        vector gradient = load(p.gradients + w * p.stride, p.lanes);
        bits winner = (bits)load(p.winners + w * p.stride, p.lanes);
        bits place = lanes + p.corners[w] + (-(winner & 1) & p.right) + (-(winner >> 1) & p.down);
        count += append_nonzero(gradient, place, factors + count, places + count);
    }
    to->count = count;
}

static TARGET void list_row(const float *values, size_t count, uint32_t step, struct sparse_row *to)
{
    float *factors = to->factors;
    uint32_t *places = to->places;
    bits place = ramp() * step;
    size_t found = 0;
    for (size_t at = 0; at < count; at += WIDTH, place += WIDTH * step) {
        found +=
            append_nonzero(load(values + at, count - at), place, factors + found, places + found);
    }
    to->count = (uint32_t)found;
}

TILE void gather_tile(const struct patches *p, const float *array, float *packed, size_t first,
                      size_t strips)
{
    vector sums[PATCH_STRIPS];
    const float *starts[PATCH_STRIPS];
#pragma GCC unroll 9
    for (size_t s = 0; s < strips; s++) {
        sums[s] = load(packed + (first + s) * WIDTH, WIDTH);
        starts[s] = array + p->strips[first + s];
        __asm__("" : "+r"(starts[s]));
    }
    for (size_t n = 0; n < p->count; n++) {
        vector factor = splat(p->factors[n]);
#pragma GCC unroll 9
        for (size_t s = 0; s < strips; s++) {
            sums[s] = multiply_add(factor, load(starts[s] + p->places[n], WIDTH), sums[s]);
        }
    }
#pragma GCC unroll 9
    for (size_t s = 0; s < strips; s++) {
        store(packed + (first + s) * WIDTH, sums[s], WIDTH);
    }
}

static TARGET void gather(const struct patches *patches, const float *array, float *packed)
{
    struct patches p = *patches;
    for (size_t first = 0, strips; first < p.strip_count; first += strips) {
        strips = tile_extent(p.strip_count - first, PATCH_STRIPS);
        WITH_CONSTANT(strips, PATCH_STRIPS, gather_tile, &p, array, packed, first)
    }
}

TILE void scatter_tile(const struct patches *p, const float *packed, float *array, size_t first,
                       size_t strips)
{
    vector values[PATCH_STRIPS];
    float *starts[PATCH_STRIPS];
#pragma GCC unroll 9
    for (size_t s = 0; s < strips; s++) {
        values[s] = load(packed + (first + s) * WIDTH, WIDTH);
        starts[s] = array + p->strips[first + s];
        __asm__("" : "+r"(starts[s]));
    }
    for (size_t n = 0; n < p->count; n++) {
        vector factor = splat(p->factors[n]);
        size_t place = p->places[n];
#pragma GCC unroll 9
        for (size_t s = 0; s < strips; s++) {
            float *to = starts[s] + place;
            store(to, multiply_add(factor, values[s], load(to, WIDTH)), WIDTH);
        }
    }
}

static TARGET void scatter(const struct patches *patches, const float *packed, float *array)
{
    struct patches p = *patches;
    for (size_t first = 0, strips; first < p.strip_count; first += strips) {
        strips = tile_extent(p.strip_count - first, PATCH_STRIPS);
        WITH_CONSTANT(strips, PATCH_STRIPS, scatter_tile, &p, packed, array, first)
    }
}

const struct sparse_kernels SPARSE = {WIDTH, list, list_row, gather, scatter};
