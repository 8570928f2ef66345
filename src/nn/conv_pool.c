/* Pooling hands a gradient to one pixel in four, and a ReLU after it stops about half of those. So
 * the backward pass lists what is left, and touches only the patches of the input under those
 * pixels. Each example has its own, so a few examples at a time leave their lanes and lie as
 * [example][row][column][channel], where a patch is a few whole vectors. */
#include "nn/conv_pool.h"

#include <stdlib.h>
#include <string.h>

#include "nn/conv.h"

/* A smaller filter costs less to multiply by zeros than they cost to skip. */
enum { FAN_IN_MIN = 16 };

/* How examples and filters lie in the backward pass, in floats. */
struct plan {
    size_t width; /* Of a vector; as many examples go together. */
    size_t pixel;
    size_t row;
    size_t image;
    size_t filter_row;
    size_t filter;
};

struct conv_pool {
    struct layer *conv;
    struct layer *pool;
    size_t windows; /* In one channel of the output. */

    /* The tables hold for this plan and this many lanes. */
    struct plan plan;
    size_t lanes;
    uint32_t *sources; /* For each float of an image, where its lanes are in the input. */
    uint32_t *corners; /* For each window, the place of its first patch. */
    uint32_t *strips;
    uint32_t *slots; /* For each weight of a filter, its place in the packed filter. */

    float *images; /* The input, and then its gradient. */
    float *filters;
    float *filter_gradients;
    struct patches *patches; /* One for each filter, in the next two. */
    float *factors;
    uint32_t *places;
};

bool conv_pool_suits(const struct layer *conv, const struct layer *pool)
{
    return conv->spec->kind == LAYER_CONV && conv->spec->stride == 1 &&
           conv->fan_in >= FAN_IN_MIN && pool->spec->kind == LAYER_MAX_POOL &&
           pool->spec->kernel == 2 && pool->spec->stride == 2;
}

static size_t round_up(size_t count, size_t unit)
{
    return (count + unit - 1) / unit * unit;
}

static struct plan plan_for(const struct layer *conv, size_t width)
{
    struct geometry g = conv_geometry(conv, 1);
    size_t channels = conv->in.channels;
    /* Aligned vectors are worth up to a third more of them. */
    size_t aligned = round_up(channels, width);
    size_t pixel = 3 * aligned <= 4 * channels ? aligned : channels;
    size_t filter_row = round_up(g.kernel * pixel, width);
    return (struct plan){
        .width = width,
        .pixel = pixel,
        .row = g.in_row * pixel,
        .image = round_up(g.in_plane * pixel, width),
        .filter_row = filter_row,
        .filter = g.kernel * filter_row,
    };
}

/* A list may be written a vector past its end. */
static size_t list_room(const struct conv_pool *pair)
{
    return (pair->windows + 1) * SPARSE_WIDTH_MAX;
}

struct conv_pool *conv_pool_create(struct layer *conv, struct layer *pool)
{
    struct conv_pool *pair = calloc(1, sizeof *pair);
    if (pair == NULL) {
        return NULL;
    }
    pair->conv = conv;
    pair->pool = pool;
    pair->windows = pool->out.height * pool->out.width;
    size_t image = 0;
    size_t filter = 0;
    for (size_t i = 0; kernels_at(i) != NULL; i++) {
        struct plan plan = plan_for(conv, kernels_at(i)->sparse->width);
        image = plan.image > image ? plan.image : image;
        filter = plan.filter > filter ? plan.filter : filter;
    }
    size_t filters = conv->out.channels;
    pair->sources = calloc(image + 1, sizeof *pair->sources);
    pair->corners = calloc(pair->windows, sizeof *pair->corners);
    pair->strips = calloc(filter + 1, sizeof *pair->strips);
    pair->slots = calloc(conv->fan_in, sizeof *pair->slots);
    pair->images = floats_create(image * SPARSE_WIDTH_MAX);
    pair->filters = floats_create(filters * filter);
    pair->filter_gradients = floats_create(filters * filter);
    pair->patches = calloc(filters, sizeof *pair->patches);
    pair->factors = floats_create(filters * list_room(pair));
    pair->places = calloc(filters * list_room(pair), sizeof *pair->places);
    if (pair->sources == NULL || pair->corners == NULL || pair->strips == NULL ||
        pair->slots == NULL || pair->images == NULL || pair->filters == NULL ||
        pair->filter_gradients == NULL || pair->patches == NULL || pair->factors == NULL ||
        pair->places == NULL) {
        conv_pool_destroy(pair);
        return NULL;
    }
    return pair;
}

void conv_pool_destroy(struct conv_pool *pair)
{
    if (pair == NULL) {
        return;
    }
    free(pair->sources);
    free(pair->corners);
    free(pair->strips);
    free(pair->slots);
    free(pair->images);
    free(pair->filters);
    free(pair->filter_gradients);
    free(pair->patches);
    free(pair->factors);
    free(pair->places);
    free(pair);
}

void conv_pool_forward(struct conv_pool *pair, const struct pass *pass, const float *in,
                       float *between, float *out)
{
    struct layer *conv = pair->conv;
    struct layer *pool = pair->pool;
    /* Fused, each pixel takes whole vectors. Apart, a row's pixels share them. */
    if (8 * round_up(pass->lanes, pass->kernels->width) > 9 * pass->lanes) {
        conv->type->forward(conv, pass, in, between);
        pool->type->forward(pool, pass, between, out);
        return;
    }
    struct geometry g = conv_geometry(conv, pass->lanes);
    if (conv->spec->padding > 0) {
        conv_pad(conv, &g, in);
        in = conv->scratch;
    }
    struct pooled_product product = {
        .rows = conv->out.channels,
        .windows = pool->out.width,
        .lanes = g.lanes,
        .terms = conv_taps(conv, &g),
        .term_count = conv->fan_in,
        .weights = conv->weights,
        .bias = conv->biases,
        .b_row = g.in_row,
        .c_stride = pair->windows * g.lanes,
    };
    for (size_t y = 0; y < pool->out.height; y++) {
        product.b = in + 2 * y * g.in_row;
        product.c = out + y * pool->out.width * g.lanes;
        product.winners = pool->scratch + y * pool->out.width * g.lanes;
        pass->kernels->multiply_pooled(&product);
    }
}

/* A float that only fills up repeats the source before it, and so loses to that in floats_deal. */
static void list_sources(struct conv_pool *pair, const struct geometry *g)
{
    size_t channels = pair->conv->in.channels;
    size_t count = 0;
    for (size_t at = 0; at < g->in_plane; at += g->lanes) {
        for (size_t c = 0; c < pair->plan.pixel; c++) {
            pair->sources[count++] =
                (uint32_t)((c < channels ? c : channels - 1) * g->in_plane + at);
        }
    }
    for (; count < pair->plan.image; count++) {
        pair->sources[count] = pair->sources[count - 1];
    }
}

static void make_tables(struct conv_pool *pair, const struct geometry *g, size_t width)
{
    const struct shape *out = &pair->pool->out;
    struct plan plan = pair->plan = plan_for(pair->conv, width);
    pair->lanes = g->lanes;
    list_sources(pair, g);
    for (size_t w = 0; w < pair->windows; w++) {
        pair->corners[w] =
            (uint32_t)(2 * (w / out->width * plan.row + w % out->width * plan.pixel));
    }
    for (size_t at = 0; at < plan.filter; at += width) {
        pair->strips[at / width] =
            (uint32_t)(at / plan.filter_row * plan.row + at % plan.filter_row);
    }
    uint32_t *slot = pair->slots;
    for (size_t c = 0; c < pair->conv->in.channels; c++) {
        for (size_t y = 0; y < g->kernel; y++) {
            for (size_t x = 0; x < g->kernel; x++) {
                *slot++ = (uint32_t)(y * plan.filter_row + x * plan.pixel + c);
            }
        }
    }
    for (size_t f = 0; f < out->channels; f++) {
        pair->patches[f] = (struct patches){
            .factors = pair->factors + f * list_room(pair),
            .places = pair->places + f * list_room(pair),
            .strips = pair->strips,
            .strip_count = plan.filter / width,
        };
    }
    memset(pair->filters, 0, out->channels * plan.filter * sizeof *pair->filters);
}

static void pack_filters(struct conv_pool *pair)
{
    const struct layer *conv = pair->conv;
    for (size_t f = 0; f < conv->out.channels; f++) {
        float *packed = pair->filters + f * pair->plan.filter;
        for (size_t i = 0; i < conv->fan_in; i++) {
            packed[pair->slots[i]] = conv->weights[f * conv->fan_in + i];
        }
    }
}

static void unpack_gradients(const struct conv_pool *pair, const struct pass *pass,
                             const float *out_gradient)
{
    const struct layer *conv = pair->conv;
    size_t plane = pair->windows * pass->lanes;
    if (!pass->accumulate) {
        memset(conv->weight_gradients, 0, conv->out.channels * conv->fan_in * sizeof(float));
        memset(conv->bias_gradients, 0, conv->out.channels * sizeof(float));
    }
    for (size_t f = 0; f < conv->out.channels; f++) {
        const float *packed = pair->filter_gradients + f * pair->plan.filter;
        for (size_t i = 0; i < conv->fan_in; i++) {
            conv->weight_gradients[f * conv->fan_in + i] += packed[pair->slots[i]];
        }
        conv->bias_gradients[f] += pass->kernels->sum(out_gradient + f * plane, plane);
    }
}

/* For the examples from lane `first` on. Their input is read before its gradient is written. */
static void go_back(struct conv_pool *pair, const struct sparse_kernels *kernels, size_t first,
                    const float *in, const float *out_gradient, float *in_gradient)
{
    const struct plan *plan = &pair->plan;
    size_t filters = pair->conv->out.channels;
    struct pooled_gradients pooled = {
        .windows = pair->windows,
        .lanes = pair->lanes - first < plan->width ? pair->lanes - first : plan->width,
        .stride = pair->lanes,
        .corners = pair->corners,
        .right = (uint32_t)plan->pixel,
        .down = (uint32_t)plan->row,
        .next_lane = (uint32_t)plan->image,
    };
    for (size_t f = 0; f < filters; f++) {
        size_t at = f * pair->windows * pair->lanes + first;
        pooled.gradients = out_gradient + at;
        pooled.winners = pair->pool->scratch + at;
        kernels->list(&pooled, &pair->patches[f]);
    }
    floats_collect(in + first, pair->sources, plan->image, pooled.lanes, pair->images);
    for (size_t f = 0; f < filters; f++) {
        kernels->gather(&pair->patches[f], pair->images, pair->filter_gradients + f * plan->filter);
    }
    if (in_gradient == NULL) {
        return;
    }
    memset(pair->images, 0, pooled.lanes * plan->image * sizeof *pair->images);
    for (size_t f = 0; f < filters; f++) {
        kernels->scatter(&pair->patches[f], pair->filters + f * plan->filter, pair->images);
    }
    floats_deal(pair->images, pair->sources, plan->image, pooled.lanes, in_gradient + first);
}

void conv_pool_backward(struct conv_pool *pair, const struct pass *pass, const float *in,
                        const float *out_gradient, float *in_gradient)
{
    struct layer *conv = pair->conv;
    const struct sparse_kernels *kernels = pass->kernels->sparse;
    struct geometry g = conv_geometry(conv, pass->lanes);
    if (pair->lanes != g.lanes || pair->plan.width != kernels->width) {
        make_tables(pair, &g, kernels->width);
    }
    if (in_gradient != NULL) {
        pack_filters(pair);
    }
    memset(pair->filter_gradients, 0, conv->out.channels * pair->plan.filter * sizeof(float));
    bool padded = conv->spec->padding > 0;
    for (size_t first = 0; first < g.lanes; first += kernels->width) {
        go_back(pair, kernels, first, padded ? conv->scratch : in, out_gradient,
                padded && in_gradient != NULL ? conv->scratch : in_gradient);
    }
    if (padded && in_gradient != NULL) {
        conv_unpad(conv, &g, in_gradient);
    }
    unpack_gradients(pair, pass, out_gradient);
}
