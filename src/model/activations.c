/* One walk both measures and takes the buffers, so the two cannot disagree. Each buffer is a block of its
 * own, with the pool's guard zone behind it. */
#include "model/activations.h"

#include "base/memory.h"

#include <stdlib.h>

typedef struct {
    Pool *pool; /* NULL to measure alone */
    Error *error;
    const ModelPlan *plan;
    size_t total_bytes;
} Taker;

static void *take_bytes(Taker *taker, size_t row_bytes) {
    size_t bytes = row_bytes * (size_t)taker->plan->rows;
    if (__builtin_add_overflow(taker->total_bytes, pool_cost(bytes), &taker->total_bytes))
        taker->total_bytes = SIZE_MAX;
    return taker->pool ? pool_take(taker->pool, bytes, taker->error) : NULL;
}

static void *take(Taker *taker, int columns) {
    return take_bytes(taker, (size_t)columns * precision_bytes(taker->plan->precision));
}

static float *take_floats(Taker *taker, int columns) {
    return take_bytes(taker, (size_t)columns * sizeof(float));
}

static int larger(int a, int b) {
    return a > b ? a : b;
}

static int widest_in_layer(const Architecture *model) {
    return larger(3 * model->width, model->inner_width);
}

static void take_for_training(Activations *all, const Architecture *model, Taker *taker) {
    int width = model->width, narrow = model->embedding_width;
    all->embedding_sum = take(taker, narrow);
    all->embedding_statistics = take_floats(taker, 2);
    all->embedded = take(taker, narrow);
    all->input = narrow == width ? all->embedded : take(taker, width);
    for (int i = 0; i < model->layers; i++) {
        LayerActivations *layer = &all->layers[i];
        layer->qkv = take(taker, 3 * width);
        layer->log_sums = take_floats(taker, model->heads);
        layer->attended = take(taker, width);
        layer->attention_sum = take(taker, width);
        layer->attention_statistics = take_floats(taker, 2);
        layer->attention_output = take(taker, width);
        layer->inner = take(taker, model->inner_width);
        layer->activated = take(taker, model->inner_width);
        layer->output_sum = take(taker, width);
        layer->output_statistics = take_floats(taker, 2);
        layer->output = take(taker, width);
        layer->kept = true;
    }
    all->d_logits = take_floats(taker, 2);
    all->d_stream = take(taker, width);
    all->d_branch = take(taker, larger(width, narrow));
    all->d_attended = take(taker, width);
    all->d_wide = take(taker, widest_in_layer(model));
}

static void take_for_inference(Activations *all, const Architecture *model, Taker *taker) {
    int width = model->width, narrow = model->embedding_width;
    LayerActivations shared = {0};
    shared.qkv = shared.inner = shared.activated = take(taker, widest_in_layer(model));
    shared.log_sums = take_floats(taker, model->heads);
    shared.attended = take(taker, larger(width, narrow));
    shared.attention_sum = shared.output_sum = take(taker, larger(width, narrow));
    shared.attention_statistics = shared.output_statistics = take_floats(taker, 2);
    shared.attention_output = shared.output = take(taker, width);

    all->embedding_sum = shared.attention_sum;
    all->embedding_statistics = shared.attention_statistics;
    all->input = shared.output;
    all->embedded = narrow == width ? all->input : shared.attended;
    for (int i = 0; i < model->layers; i++) {
        LayerActivations *layer = &all->layers[i];
        *layer = shared;
        layer->kept =
            taker->plan->mode == MODEL_TEACHER && taker->plan->kept_layers && taker->plan->kept_layers[i];
        if (layer->kept) {
            layer->qkv = take(taker, 3 * width);
            layer->output = take(taker, width);
        }
    }
}

static void take_all(Activations *all, const Architecture *model, Taker *taker) {
    *all = (Activations){.layers = allocate((size_t)model->layers, sizeof *all->layers)};
    if (taker->plan->mode == MODEL_TRAINING)
        take_for_training(all, model, taker);
    else
        take_for_inference(all, model, taker);
    all->logits = take_floats(taker, 2);
}

bool activations_take(Activations *activations, const Architecture *architecture, const ModelPlan *plan,
                      Pool *pool, Error *error) {
    Taker taker = {.pool = pool, .error = error, .plan = plan};
    take_all(activations, architecture, &taker);
    return activations->logits != NULL; /* after a failure, the pool gives nothing more */
}

size_t model_bytes(const Architecture *architecture, const ModelPlan *plan) {
    Taker taker = {.plan = plan};
    Activations activations;
    take_all(&activations, architecture, &taker);
    free(activations.layers);
    return taker.total_bytes;
}

void model_widen_capacity(const Architecture *architecture, Capacity *capacity) {
    capacity->width =
        larger(capacity->width, larger(widest_in_layer(architecture), architecture->embedding_width));
    capacity->heads = larger(capacity->heads, architecture->heads);
}
