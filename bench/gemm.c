/* The built-in trainer's layers against OpenBLAS, in processor time on one thread.
 *
 * Roundel's figure is a whole layer, forward and backward, over one batch. OpenBLAS's is only the
 * same matrix products, with no bias and with a convolution's patches laid out for free, in the
 * fastest of four arrangements. OpenBLAS is loaded at run time, so building needs none of it. */
#include <dlfcn.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "base/text.h"
#include "nn/network.h"

enum { ROW_MAJOR = 101, PLAIN = 111, TRANSPOSED = 112, TRIALS = 200 };

typedef void sgemm_fn(int order, int a_form, int b_form, int m, int n, int k, float alpha,
                      const float *a, int lda, const float *b, int ldb, float beta, float *c,
                      int ldc);

struct model {
    const char *name;
    struct shape in;
    struct network_spec spec;
};

#define DENSE(units) {.kind = LAYER_DENSE, .outputs = (units)}
#define CONV(channels, size, pad)                                                                  \
    {.kind = LAYER_CONV, .outputs = (channels), .kernel = (size), .stride = 1, .padding = (pad)}
#define MAX_POOL {.kind = LAYER_MAX_POOL, .kernel = 2, .stride = 2}

static struct layer_spec mlp[] = {DENSE(200), DENSE(200), DENSE(10)};
static struct layer_spec demo[] = {CONV(16, 5, 0),          MAX_POOL,   CONV(32, 5, 0), MAX_POOL,
                                   {.kind = LAYER_FLATTEN}, DENSE(128), DENSE(10)};

static double cpu_us(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec * 1e6 + (double)now.tv_nsec / 1e3;
}

static double time_roundel(struct network *network, size_t index, const struct kernels *kernels,
                           size_t batch)
{
    struct layer *layer = &network->layers[index];
    struct pass pass = {.kernels = kernels, .dropout = &(struct rng){0}};
    /* Zeros would be skipped. */
    for (size_t i = 0; i < shape_size(&layer->out) * network->lanes; i++) {
        network->flows[0][i] = 1;
    }
    double best = INFINITY;
    for (int trial = 0; trial < TRIALS; trial++) {
        double start = cpu_us();
        for (size_t done = 0; done < batch; done += pass.lanes) {
            pass.lanes = batch - done < network->lanes ? batch - done : network->lanes;
            pass.accumulate = done > 0;
            layer->type->forward(layer, &pass, network->values[index], network->values[index + 1]);
            layer->type->backward(layer, &pass, network->values[index], network->flows[0],
                                  index > 0 ? network->flows[1] : NULL);
        }
        best = fmin(best, cpu_us() - start);
    }
    return best;
}

/* Weights are [m][k], and each product covers n pixels or examples. */
struct products {
    sgemm_fn *sgemm;
    int m;
    int n;
    int k;
    bool input_gradient;
    float *weights;
    float *weight_gradients;
    float *in;
    float *in_gradient;
    float *out;
};

static void multiply_by_rows(const struct products *p, float beta)
{
    int m = p->m, n = p->n, k = p->k;
    p->sgemm(ROW_MAJOR, PLAIN, TRANSPOSED, n, m, k, 1, p->in, k, p->weights, k, 0, p->out, m);
    p->sgemm(ROW_MAJOR, TRANSPOSED, PLAIN, m, k, n, 1, p->out, m, p->in, k, beta,
             p->weight_gradients, k);
    if (p->input_gradient) {
        p->sgemm(ROW_MAJOR, PLAIN, PLAIN, n, k, m, 1, p->out, m, p->weights, k, 0, p->in_gradient,
                 k);
    }
}

static void multiply_by_columns(const struct products *p, float beta)
{
    int m = p->m, n = p->n, k = p->k;
    p->sgemm(ROW_MAJOR, PLAIN, PLAIN, m, n, k, 1, p->weights, k, p->in, n, 0, p->out, n);
    p->sgemm(ROW_MAJOR, PLAIN, TRANSPOSED, m, k, n, 1, p->out, n, p->in, n, beta,
             p->weight_gradients, k);
    if (p->input_gradient) {
        p->sgemm(ROW_MAJOR, TRANSPOSED, PLAIN, k, n, m, 1, p->weights, k, p->out, n, 0,
                 p->in_gradient, n);
    }
}

/* Examples as rows or as columns; the batch at once, or image by image. */
static double time_arrangements(struct products *p, size_t pixels, size_t batch)
{
    double best = INFINITY;
    for (int arrangement = 0; arrangement < (pixels > 1 ? 4 : 2); arrangement++) {
        size_t calls = arrangement < 2 ? 1 : batch;
        p->n = (int)(pixels * batch / calls);
        for (int trial = 0; trial < TRIALS; trial++) {
            double start = cpu_us();
            for (size_t call = 0; call < calls; call++) {
                (arrangement % 2 == 0 ? multiply_by_rows : multiply_by_columns)(p,
                                                                                call > 0 ? 1 : 0);
            }
            best = fmin(best, cpu_us() - start);
        }
    }
    return best;
}

static double time_openblas(sgemm_fn *sgemm, const struct layer *layer, size_t batch)
{
    size_t pixels = layer->out.height * layer->out.width;
    struct products p = {
        .sgemm = sgemm,
        .m = (int)layer->out.channels,
        .k = (int)layer->fan_in,
        .input_gradient = layer->index > 0,
        .weights = layer->weights,
        .weight_gradients = layer->weight_gradients,
        .in = floats_create(layer->fan_in * pixels * batch),
        .in_gradient = floats_create(layer->fan_in * pixels * batch),
        .out = floats_create(layer->out.channels * pixels * batch),
    };
    bool allocated = p.in != NULL && p.in_gradient != NULL && p.out != NULL;
    double best = allocated ? time_arrangements(&p, pixels, batch) : NAN;
    free(p.in);
    free(p.in_gradient);
    free(p.out);
    return best;
}

static void print_row(const char *name, struct network *network, size_t batch, sgemm_fn *sgemm)
{
    printf("%-20s %5zu", name, batch);
    for (size_t k = 0; k == 0 || kernels_at(k - 1) != NULL; k++) {
        double sum = 0;
        for (size_t i = 0; i < network->layer_count; i++) {
            if (network->layers[i].fan_in > 0) {
                sum += k == 0 ? time_openblas(sgemm, &network->layers[i], batch)
                              : time_roundel(network, i, kernels_at(k - 1), batch);
            }
        }
        printf(" %9.0f", sum);
    }
    printf("\n");
}

int main(void)
{
    setenv("OPENBLAS_NUM_THREADS", "1", 1);
    void *library = dlopen("libopenblas.so.0", RTLD_NOW);
    sgemm_fn *sgemm = library != NULL ? (sgemm_fn *)dlsym(library, "cblas_sgemm") : NULL;
    char *(*describe)(void) =
        library != NULL ? (char *(*)(void))dlsym(library, "openblas_get_config") : NULL;
    if (sgemm == NULL || describe == NULL) {
        (void)fprintf(stderr, "gemm: cannot load OpenBLAS; on Debian, install libopenblas0\n");
        return 2;
    }
    printf("%s\nMicroseconds a batch, best of %d\n%-20s %5s %9s", describe(), TRIALS, "network",
           "batch", "OpenBLAS");
    for (size_t k = 0; kernels_at(k) != NULL; k++) {
        printf(" %9s", kernels_at(k)->name);
    }
    printf("\n");
    const struct model models[] = {
        {"784-200-200-10", {false, 784, 1, 1}, {mlp, COUNT_OF(mlp)}},
        {"Fashion-MNIST demo", {true, 1, 28, 28}, {demo, COUNT_OF(demo)}},
    };
    for (size_t i = 0; i < COUNT_OF(models); i++) {
        struct error err;
        struct network network;
        if (network_open(&network, &models[i].spec, &models[i].in, 1, &err) != STATUS_OK) {
            (void)fprintf(stderr, "gemm: %s\n", err.message);
            network_close(&network);
            return 1;
        }
        print_row(models[i].name, &network, 20, sgemm);
        print_row(models[i].name, &network, 64, sgemm);
        network_close(&network);
    }
    return 0;
}
