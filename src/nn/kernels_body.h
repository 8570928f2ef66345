/* The kernels, written once in the compilers' vector extensions. A file that includes this one
 * first defines:
 *
 *   KERNELS, KERNELS_NAME   what the set is called
 *   SPARSE                  its struct sparse_kernels
 *   TARGET                  the attribute that allows its instructions
 *   vector, WIDTH           a register of WIDTH floats, and REGISTERS, how many there are
 *   multiply_add, root      by element
 *   larger                  a > b ? a : b by element, but for NaN
 *   total                   the sum of a vector's elements
 *   load_few, store_few     for 1 to WIDTH - 1 floats; loading fills up with zeros
 *
 * and, if it defines HAS_HALVES,
 *
 *   halves                  the lower half of one vector with the upper half of another
 *   upper_half              moved down
 *   load_half_twice         into both halves
 *
 * and, if it defines HAS_QUADS,
 *
 *   load_quad_throughout    four floats, again and again
 *   quad_totals             the sum of each four neighbours, in the first places */
#include <string.h>

#define INLINE static inline __attribute__((always_inline)) TARGET

/* Instrumenting a copy for each tile size takes the compiler half a minute, and finds no more. */
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define TILE static __attribute__((noinline)) TARGET
#else
#define TILE INLINE
#endif

#if defined(__x86_64__)
#define IN_REGISTER(value) __asm__("" : "+v"(value))
#else
#define IN_REGISTER(value) (void)(value)
#endif

typedef uint32_t bits __attribute__((vector_size(sizeof(vector))));
typedef float loose_vector __attribute__((vector_size(sizeof(vector)), aligned(4), may_alias));

INLINE vector splat(float value)
{
    return value - (vector){0};
}

/* 0, 1, 2 and so on. */
INLINE bits ramp(void)
{
    static const uint32_t numbers[FLOATS_PER_LINE] = {0, 1, 2,  3,  4,  5,  6,  7,
                                                      8, 9, 10, 11, 12, 13, 14, 15};
    bits result;
    memcpy(&result, numbers, sizeof result);
    return result;
}

/* Both touch `left` floats, or a vector's worth if that is less. */
INLINE vector load(const float *from, size_t left)
{
    return left >= WIDTH ? (vector) * (const loose_vector *)from : load_few(from, left);
}

INLINE void store(float *to, vector values, size_t left)
{
    if (left >= WIDTH) {
        *(loose_vector *)to = values;
    } else {
        store_few(to, values, left);
    }
}

INLINE vector keep(bits mask, vector values)
{
    return (vector)(mask & (bits)values);
}

INLINE vector choose(bits mask, vector yes, vector no)
{
    return (vector)((mask & (bits)yes) | (~mask & (bits)no));
}

/* How much of `left` the next tile takes. The last two share evenly, as a sliver runs slowly. */
INLINE size_t tile_extent(size_t left, size_t most)
{
    if (left <= most) {
        return left;
    }
    return left >= 2 * most ? most : (left + 1) / 2;
}

/* A tile's sums stay in registers only if its size is a constant. This makes one call for each
 * size up to `most`, with the size as the last argument. */
#define SIZE_CASE(size, most, function, ...)                                                       \
    case size:                                                                                     \
        if ((size) <= (most)) {                                                                    \
            function(__VA_ARGS__, size);                                                           \
        }                                                                                          \
        break;
#define WITH_CONSTANT(size, most, function, ...)                                                   \
    switch (size) {                                                                                \
        SIZE_CASE(1, most, function, __VA_ARGS__)                                                  \
        SIZE_CASE(2, most, function, __VA_ARGS__)                                                  \
        SIZE_CASE(3, most, function, __VA_ARGS__)                                                  \
        SIZE_CASE(4, most, function, __VA_ARGS__)                                                  \
        SIZE_CASE(5, most, function, __VA_ARGS__)                                                  \
        SIZE_CASE(6, most, function, __VA_ARGS__)                                                  \
        SIZE_CASE(7, most, function, __VA_ARGS__)                                                  \
        SIZE_CASE(8, most, function, __VA_ARGS__)                                                  \
        SIZE_CASE(9, most, function, __VA_ARGS__)                                                  \
        SIZE_CASE(10, most, function, __VA_ARGS__)                                                 \
        SIZE_CASE(11, most, function, __VA_ARGS__)                                                 \
        SIZE_CASE(12, most, function, __VA_ARGS__)                                                 \
    default:                                                                                       \
        break;                                                                                     \
    }

/* Three quarters of the registers hold sums, and the rest their factors. */
enum {
    PRODUCT_ROWS = REGISTERS / 4,
    PRODUCT_VECTORS = 3,
    TALL_ROWS = REGISTERS == 32 ? 8 : 6,
    TALL_VECTORS = 2,
    POOLED_ROWS = REGISTERS == 32 ? 6 : 3,
    SPARSE_VECTORS = 12,
    CORRELATION_ROWS = REGISTERS == 32 ? 4 : 3,
    CORRELATION_COLUMNS = REGISTERS == 32 ? 6 : 4,
};

TILE void multiply_tile(const struct product *p, size_t row, size_t column, size_t rows,
                        size_t vectors)
{
    const float *a = p->a + row * p->a_stride;
    const float *b = p->b + column;
    float *c = p->c + row * p->c_stride + column;
    size_t c_stride = p->c_stride;
    size_t last = p->columns - column - (vectors - 1) * WIDTH;
    vector sums[TALL_ROWS][PRODUCT_VECTORS];
#pragma GCC unroll 8
    for (size_t i = 0; i < rows; i++) {
        vector start = splat(p->start == START_BIAS ? p->bias[row + i] : 0);
#pragma GCC unroll 8
        for (size_t v = 0; v < vectors; v++) {
            size_t left = v + 1 < vectors ? WIDTH : last;
            sums[i][v] = p->start == START_C ? load(c + i * c_stride + v * WIDTH, left) : start;
        }
    }
    for (const struct term *t = p->terms, *end = t + p->term_count; t < end; t++) {
        const float *a_column = a + t->a;
        const float *b_row = b + t->b;
        /* Left to itself, GCC repeats these additions for each row and each vector. */
        __asm__("" : "+r"(a_column), "+r"(b_row));
        vector factors[PRODUCT_VECTORS];
#pragma GCC unroll 8
        for (size_t v = 0; v < vectors; v++) {
            factors[v] = load(b_row + v * WIDTH, WIDTH);
        }
#pragma GCC unroll 8
        for (size_t i = 0; i < rows; i++) {
            vector factor = splat(a_column[i * p->a_stride]);
#pragma GCC unroll 8
            for (size_t v = 0; v < vectors; v++) {
                sums[i][v] = multiply_add(factor, factors[v], sums[i][v]);
            }
        }
    }
#pragma GCC unroll 8
    for (size_t i = 0; i < rows; i++) {
#pragma GCC unroll 8
        for (size_t v = 0; v < vectors; v++) {
            store(c + i * c_stride + v * WIDTH, sums[i][v], v + 1 < vectors ? WIDTH : last);
        }
    }
}

INLINE void multiply_band(const struct product *p, size_t row, bool tall, size_t rows)
{
    size_t most_vectors = tall ? TALL_VECTORS : PRODUCT_VECTORS;
    size_t count = (p->columns + WIDTH - 1) / WIDTH;
    for (size_t done = 0, vectors; done < count; done += vectors) {
        vectors = tile_extent(count - done, most_vectors);
        if (vectors == 1) {
            multiply_tile(p, row, done * WIDTH, rows, 1);
        } else if (vectors == TALL_VECTORS) {
            multiply_tile(p, row, done * WIDTH, rows, TALL_VECTORS);
        } else {
            multiply_tile(p, row, done * WIDTH, rows, PRODUCT_VECTORS);
        }
    }
}

#ifdef HAS_HALVES
/* A band of PRODUCT_ROWS whose columns end half a vector after `whole` ones, as a batch of 20 does.
 * Each two rows share a vector for their ends. */
TILE void multiply_halved(const struct product *p, size_t row, size_t whole)
{
    const float *a = p->a + row * p->a_stride;
    vector sums[PRODUCT_ROWS][PRODUCT_VECTORS - 1];
    vector ends[PRODUCT_ROWS / 2];
#pragma GCC unroll 8
    for (size_t i = 0; i < PRODUCT_ROWS; i++) {
        sums[i][0] = sums[i][1] = splat(p->start == START_BIAS ? p->bias[row + i] : 0);
        ends[i / 2] = halves(sums[i - i % 2][0], sums[i][0]);
    }
    /* So few columns use up `a` faster than the processor fetches it unasked. */
    const float *next_band = a + PRODUCT_ROWS * p->a_stride;
    for (const struct term *t = p->terms, *end = t + p->term_count; t < end; t++) {
        const float *a_column = a + t->a;
        const float *b_row = p->b + t->b;
        __builtin_prefetch(next_band);
        next_band += PRODUCT_ROWS;
        __asm__("" : "+r"(a_column), "+r"(b_row));
        vector factors[] = {load(b_row, WIDTH), load(b_row + (whole - 1) * WIDTH, WIDTH)};
        vector last = load_half_twice(b_row + whole * WIDTH);
#pragma GCC unroll 8
        for (size_t i = 0; i < PRODUCT_ROWS; i += 2) {
            vector even = splat(a_column[i * p->a_stride]);
            vector odd = splat(a_column[(i + 1) * p->a_stride]);
#pragma GCC unroll 8
            for (size_t v = 0; v < whole; v++) {
                sums[i][v] = multiply_add(even, factors[v], sums[i][v]);
                sums[i + 1][v] = multiply_add(odd, factors[v], sums[i + 1][v]);
            }
            ends[i / 2] = multiply_add(halves(even, odd), last, ends[i / 2]);
        }
    }
#pragma GCC unroll 8
    for (size_t i = 0; i < PRODUCT_ROWS; i++) {
        float *c = p->c + (row + i) * p->c_stride;
#pragma GCC unroll 8
        for (size_t v = 0; v < whole; v++) {
            store(c + v * WIDTH, sums[i][v], WIDTH);
        }
        store_few(c + whole * WIDTH, i % 2 == 0 ? ends[i / 2] : upper_half(ends[i / 2]),
                  p->columns - whole * WIDTH);
    }
}

/* Returns how many rows it has done. */
static TARGET size_t multiply_by_halves(const struct product *p)
{
    size_t whole = p->columns / WIDTH;
    size_t rest = p->columns % WIDTH;
    if (whole == 0 || whole >= PRODUCT_VECTORS || rest == 0 || rest > WIDTH / 2 ||
        p->start == START_C) {
        return 0;
    }
    size_t row = 0;
    for (; row + PRODUCT_ROWS <= p->rows; row += PRODUCT_ROWS) {
        if (whole == 1) {
            multiply_halved(p, row, 1);
        } else {
            multiply_halved(p, row, 2);
        }
    }
    return row;
}
#else
#define multiply_by_halves(product) 0
#endif

static TARGET void multiply(const struct product *p)
{
    /* Where wide tiles would be cut short, tall ones keep as many sums going. */
    size_t count = (p->columns + WIDTH - 1) / WIDTH;
    bool narrow = count == 1 || count == 2 || count == 4;
    bool tall = (narrow || p->rows == TALL_ROWS) && TALL_ROWS > PRODUCT_ROWS;
    for (size_t row = multiply_by_halves(p), rows; row < p->rows; row += rows) {
        rows = tile_extent(p->rows - row, tall ? TALL_ROWS : PRODUCT_ROWS);
        if (tall) {
            WITH_CONSTANT(rows, TALL_ROWS, multiply_band, p, row, true)
        } else {
            WITH_CONSTANT(rows, PRODUCT_ROWS, multiply_band, p, row, false)
        }
    }
}

#ifdef HAS_QUADS
enum { QUAD_ROWS = 5, QUAD_VECTORS = 5, QUAD_LANES = WIDTH / 4, QUAD_PANEL_FLOATS = 8192 };

/* Adds the inputs from `first` to before `end`. */
TILE void quad_tile(const struct quad_product *p, size_t first, size_t end, size_t row, size_t lane,
                    size_t rows, size_t vectors)
{
    size_t inputs = p->inputs;
    size_t lanes = p->lanes;
    const float *weights = p->weights + row * inputs;
    const float *quads = p->quads + first * lanes + 4 * lane;
    vector sums[QUAD_ROWS][QUAD_VECTORS] = {0};
    for (size_t k = first; k < end; k += 4, quads += 4 * lanes) {
        vector factors[QUAD_VECTORS];
#pragma GCC unroll 8
        for (size_t v = 0; v < vectors; v++) {
            factors[v] = load(quads + v * WIDTH, WIDTH);
        }
#pragma GCC unroll 8
        for (size_t i = 0; i < rows; i++) {
            vector factor = load_quad_throughout(weights + i * inputs + k);
#pragma GCC unroll 8
            for (size_t v = 0; v < vectors; v++) {
                sums[i][v] = multiply_add(factor, factors[v], sums[i][v]);
            }
        }
    }
#pragma GCC unroll 8
    for (size_t i = 0; i < rows; i++) {
        float *c = p->c + (row + i) * lanes + lane;
#pragma GCC unroll 8
        for (size_t v = 0; v < vectors; v++, c += QUAD_LANES) {
            vector before = first > 0 ? load_quad_throughout(c) : splat(p->bias[row + i]);
            vector after = before + quad_totals(sums[i][v]);
            memcpy(c, &after, QUAD_LANES * sizeof *c);
        }
    }
}

INLINE void quad_band(const struct quad_product *p, size_t first, size_t end, size_t row,
                      size_t rows)
{
    size_t count = p->lanes / QUAD_LANES;
    for (size_t done = 0, vectors; done < count; done += vectors) {
        vectors = tile_extent(count - done, QUAD_VECTORS);
        WITH_CONSTANT(vectors, QUAD_VECTORS, quad_tile, p, first, end, row, done * QUAD_LANES, rows)
    }
}

/* Some inputs at a time, so that their quads stay in the nearest cache. */
static TARGET void multiply_quads(const struct quad_product *p)
{
    size_t most = QUAD_PANEL_FLOATS / p->lanes / 4;
    for (size_t first = 0, end; first < p->inputs; first = end) {
        end = first + 4 * tile_extent((p->inputs - first) / 4, most);
        size_t row = 0;
        for (; row + QUAD_ROWS <= p->rows; row += QUAD_ROWS) {
            quad_band(p, first, end, row, QUAD_ROWS);
        }
        for (; row < p->rows; row++) {
            quad_band(p, first, end, row, 1);
        }
    }
}
#endif

TILE void pooled_tile(const struct pooled_product *p, size_t row, size_t window, size_t lane,
                      size_t rows)
{
    size_t count = p->term_count;
    size_t right = p->lanes;
    const float *weights = p->weights + row * count;
    const float *b = p->b + 2 * window * right + lane;
    const float *pixels[4] = {b, b + right, b + p->b_row, b + p->b_row + right};
    /* Left to itself, GCC adds these up again for each term. */
    __asm__("" : "+r"(pixels[0]), "+r"(pixels[1]), "+r"(pixels[2]), "+r"(pixels[3]));
    vector sums[POOLED_ROWS][4];
#pragma GCC unroll 8
    for (size_t i = 0; i < rows; i++) {
        sums[i][0] = sums[i][1] = sums[i][2] = sums[i][3] = splat(p->bias[row + i]);
    }
    for (size_t t = 0; t < count; t++) {
        vector factors[POOLED_ROWS];
#pragma GCC unroll 8
        for (size_t i = 0; i < rows; i++) {
            factors[i] = splat(weights[i * count + t]);
        }
#pragma GCC unroll 8
        for (size_t k = 0; k < 4; k++) {
            vector pixel = load(pixels[k] + p->terms[t].b, WIDTH);
            IN_REGISTER(pixel);
#pragma GCC unroll 8
            for (size_t i = 0; i < rows; i++) {
                sums[i][k] = multiply_add(factors[i], pixel, sums[i][k]);
            }
        }
    }
    size_t at = row * p->c_stride + window * right + lane;
    size_t c_stride = p->c_stride;
    float *c = p->c + at;
    float *winners = p->winners + at;
#pragma GCC unroll 8
    for (size_t i = 0; i < rows; i++) {
        vector upper = larger(sums[i][1], sums[i][0]);
        vector lower = larger(sums[i][3], sums[i][2]);
        bits down = (bits)(lower > upper);
        bits across =
            (down & (bits)(sums[i][3] > sums[i][2])) | (~down & (bits)(sums[i][1] > sums[i][0]));
        store(c + i * c_stride, larger(lower, upper), right - lane);
        /* A comparison that holds is -1. */
        store(winners + i * c_stride, (vector) - (down + down + across), right - lane);
    }
}

static TARGET void multiply_pooled(const struct pooled_product *product)
{
    struct pooled_product p = *product;
    for (size_t window = 0; window < p.windows; window++) {
        for (size_t lane = 0; lane < p.lanes; lane += WIDTH) {
            for (size_t row = 0, rows; row < p.rows; row += rows) {
                rows = tile_extent(p.rows - row, POOLED_ROWS);
                WITH_CONSTANT(rows, POOLED_ROWS, pooled_tile, &p, row, window, lane)
            }
        }
    }
}

/* Some columns of every row, so that those of b stay in the nearest cache. */
TILE void sparse_panel(const struct sparse_product *product, size_t column, size_t vectors)
{
    enum { AHEAD = 4 };
    struct sparse_product p = *product;
    size_t last = p.columns - column - (vectors - 1) * WIDTH;
    for (size_t r = 0; r < p.row_count; r++) {
        struct sparse_row row = p.rows[r];
        const float *soon =
            p.c + p.rows[r + AHEAD < p.row_count ? r + AHEAD : r].index * p.columns + column;
#pragma GCC unroll 12
        for (size_t at = 0; at <= vectors * WIDTH; at += FLOATS_PER_LINE) {
            __builtin_prefetch(soon + at, 1);
        }
        vector sums[SPARSE_VECTORS];
#pragma GCC unroll 12
        for (size_t v = 0; v < vectors; v++) {
            sums[v] = splat(0);
        }
        for (size_t n = 0; n < row.count; n++) {
            vector factor = splat(row.factors[n]);
            const float *b = p.b + column + row.places[n];
            __asm__("" : "+r"(b));
#pragma GCC unroll 12
            for (size_t v = 0; v < vectors; v++) {
                sums[v] = multiply_add(factor, load(b + v * WIDTH, WIDTH), sums[v]);
            }
        }
        float *c = p.c + row.index * p.columns + column;
        if (p.add) {
#pragma GCC unroll 12
            for (size_t v = 0; v < vectors; v++) {
                vector before = load(c + v * WIDTH, v + 1 < vectors ? WIDTH : last);
                sums[v] = multiply_add(splat(p.scale), sums[v], before);
            }
        }
#pragma GCC unroll 12
        for (size_t v = 0; v < vectors; v++) {
            store(c + v * WIDTH, sums[v], v + 1 < vectors ? WIDTH : last);
        }
    }
}

static TARGET void multiply_sparse(const struct sparse_product *p)
{
    size_t count = (p->columns + WIDTH - 1) / WIDTH;
    for (size_t done = 0, vectors; done < count; done += vectors) {
        vectors = tile_extent(count - done, SPARSE_VECTORS);
        WITH_CONSTANT(vectors, SPARSE_VECTORS, sparse_panel, p, done * WIDTH)
    }
}

INLINE void correlate_step(vector sums[CORRELATION_ROWS][CORRELATION_COLUMNS], const float *a,
                           size_t a_stride, const float *b, const size_t *taps, size_t left,
                           size_t rows, size_t columns)
{
    vector factors[CORRELATION_ROWS];
#pragma GCC unroll 8
    for (size_t i = 0; i < rows; i++) {
        factors[i] = load(a + i * a_stride, left);
    }
#pragma GCC unroll 8
    for (size_t j = 0; j < columns; j++) {
        vector factor = load(b + taps[j], left);
        /* Left to itself, GCC loads the factor again for each row. */
        IN_REGISTER(factor);
#pragma GCC unroll 8
        for (size_t i = 0; i < rows; i++) {
            sums[i][j] = multiply_add(factors[i], factor, sums[i][j]);
        }
    }
}

TILE void correlate_tile(const struct correlation *p, size_t row, size_t column, size_t rows,
                         size_t columns)
{
    vector sums[CORRELATION_ROWS][CORRELATION_COLUMNS];
    size_t taps[CORRELATION_COLUMNS];
#pragma GCC unroll 8
    for (size_t j = 0; j < columns; j++) {
        taps[j] = p->taps[column + j].b;
#pragma GCC unroll 8
        for (size_t i = 0; i < rows; i++) {
            sums[i][j] = splat(0);
        }
    }
    for (size_t r = 0; r < p->run_count; r++) {
        const float *a = p->a + row * p->a_stride + p->runs[r].a;
        const float *b = p->b + p->runs[r].b;
        size_t left = p->run_length;
        for (; left >= WIDTH; left -= WIDTH, a += WIDTH, b += WIDTH) {
            correlate_step(sums, a, p->a_stride, b, taps, WIDTH, rows, columns);
        }
        if (left > 0) {
            correlate_step(sums, a, p->a_stride, b, taps, left, rows, columns);
        }
    }
#pragma GCC unroll 8
    for (size_t i = 0; i < rows; i++) {
#pragma GCC unroll 8
        for (size_t j = 0; j < columns; j++) {
            p->c[(row + i) * p->columns + column + j] += total(sums[i][j]);
        }
    }
}

INLINE void correlate_band(const struct correlation *p, size_t row, size_t rows)
{
    for (size_t column = 0, columns; column < p->columns; column += columns) {
        columns = tile_extent(p->columns - column, CORRELATION_COLUMNS);
        WITH_CONSTANT(columns, CORRELATION_COLUMNS, correlate_tile, p, row, column, rows)
    }
}

static TARGET void correlate(const struct correlation *p)
{
    for (size_t row = 0, rows; row < p->rows; row += rows) {
        rows = tile_extent(p->rows - row, CORRELATION_ROWS);
        WITH_CONSTANT(rows, CORRELATION_ROWS, correlate_band, p, row)
    }
}

static TARGET float sum(const float *values, size_t count)
{
    vector even = splat(0);
    vector odd = splat(0);
    size_t at = 0;
    for (; at + 2 * WIDTH <= count; at += 2 * WIDTH) {
        even += load(values + at, WIDTH);
        odd += load(values + at + WIDTH, WIDTH);
    }
    for (; at < count; at += WIDTH) {
        even += load(values + at, count - at);
    }
    return total(even + odd);
}

INLINE void gate_vector(const float *gates, const float *in, float *out, size_t left)
{
    bits shut = (bits)(load(gates, left) <= splat(0)); /* NaN passes, to be noticed. */
    store(out, keep(~shut, load(in, left)), left);
}

static TARGET void gate(const float *gates, const float *in, float *out, size_t count)
{
    size_t at = 0;
#pragma GCC unroll 2
    for (; at + WIDTH <= count; at += WIDTH) {
        gate_vector(gates + at, in + at, out + at, WIDTH);
    }
    if (at < count) {
        gate_vector(gates + at, in + at, out + at, count - at);
    }
}

static TARGET void thin(const struct thinning *thinning, const float *in, float *out, size_t count)
{
    struct thinning t = *thinning;
    bits positions = ramp() + (uint32_t)t.key;
    for (size_t at = 0; at < count; at += WIDTH, positions += (uint32_t)WIDTH) {
        /* MurmurHash3's finaliser, with the other half of the key mixed in on the way. */
        bits hash = (positions ^ positions >> 16) * 0x85EBCA6BU + (uint32_t)(t.key >> 32);
        hash = (hash ^ hash >> 13) * 0xC2B2AE35U;
        hash ^= hash >> 16;
        vector scaled = load(in + at, count - at) * t.scale;
        store(out + at, keep((bits)(hash >= t.threshold), scaled), count - at);
    }
}

static TARGET void pool(const struct pooling *pooling, const float *in, float *out)
{
    struct pooling p = *pooling;
    for (size_t w = 0; w < p.windows; w++) {
        for (size_t lane = 0; lane < p.lanes; lane += WIDTH) {
            size_t left = p.lanes - lane;
            const float *window = in + w * p.stride + lane;
            vector best = load(window + p.taps[0].b, left);
            bits winner = {0};
            for (uint32_t t = 1; t < p.tap_count; t++) {
                vector value = load(window + p.taps[t].b, left);
                bits wins = (bits)(value > best);
                best = choose(wins, value, best);
                winner = (wins & t) | (~wins & winner);
            }
            store(out + w * p.lanes + lane, best, left);
            store(p.winners + w * p.lanes + lane, (vector)winner, left);
        }
    }
}

static TARGET void unpool(const struct pooling *pooling, const float *out_gradient,
                          float *in_gradient, bool add)
{
    struct pooling p = *pooling;
    for (size_t w = 0; w < p.windows; w++) {
        for (size_t lane = 0; lane < p.lanes; lane += WIDTH) {
            size_t left = p.lanes - lane;
            vector gradient = load(out_gradient + w * p.lanes + lane, left);
            bits winner = (bits)load(p.winners + w * p.lanes + lane, left);
            for (uint32_t t = 0; t < p.tap_count; t++) {
                float *pixel = in_gradient + w * p.stride + p.taps[t].b + lane;
                vector share = keep((bits)(winner == t), gradient);
                store(pixel, add ? load(pixel, left) + share : share, left);
            }
        }
    }
}

static TARGET void sgd(const struct descent *descent)
{
    struct descent d = *descent;
    for (size_t at = 0; at < d.count; at += WIDTH) {
        size_t left = d.count - at;
        vector weight = load(d.weights + at, left);
        vector step = multiply_add(splat(d.weight_decay), weight, load(d.gradients + at, left));
        if (d.first != NULL) {
            step = multiply_add(splat(d.momentum), load(d.first + at, left), step);
            store(d.first + at, step, left);
        }
        store(d.weights + at, multiply_add(splat(-d.rate), step, weight), left);
    }
}

static TARGET void adam(const struct descent *descent)
{
    struct descent d = *descent;
    for (size_t at = 0; at < d.count; at += WIDTH) {
        size_t left = d.count - at;
        vector weight = load(d.weights + at, left);
        vector gradient = multiply_add(splat(d.weight_decay), weight, load(d.gradients + at, left));
        vector first = load(d.first + at, left);
        vector second = load(d.second + at, left) * d.second_keep;
        first = multiply_add(splat(d.first_gain), gradient - first, first);
        second = multiply_add(gradient * d.second_gain, gradient, second);
        vector step = first / multiply_add(root(second), splat(d.root_scale), splat(d.eps));
        store(d.first + at, first, left);
        store(d.second + at, second, left);
        store(d.weights + at, multiply_add(splat(-d.rate), step, weight), left);
    }
}

const struct kernels KERNELS = {
    .name = KERNELS_NAME,
    .width = WIDTH,
    .sparse = &SPARSE,
    .multiply = multiply,
#ifdef HAS_QUADS
    .multiply_quads = multiply_quads,
#endif
    .multiply_pooled = multiply_pooled,
    .multiply_sparse = multiply_sparse,
    .correlate = correlate,
    .sum = sum,
    .gate = gate,
    .thin = thin,
    .pool = pool,
    .unpool = unpool,
    .sgd = sgd,
    .adam = adam,
};
