/* The buffers that a model computes in. Only src/model reads these. Each has the plan's rows. */
#pragma once

#include "model/model.h"

typedef struct {
    void *qkv, *attended, *attention_sum, *attention_output, *inner, *activated, *output_sum, *output;
    float *log_sums, *attention_statistics, *output_statistics;
    bool kept; /* no other layer overwrites qkv and output */
} LayerActivations;

typedef struct {
    void *embedding_sum, *embedded;
    float *embedding_statistics;
    void *input; /* of the first layer: `embedded`, or its projection */
    LayerActivations *layers;
    float *logits;

    /* Backward's, shared by all layers. */
    float *d_logits;
    void *d_stream; /* along the residual connections */
    void *d_branch; /* into a block's last product, and the embedding projection */
    void *d_attended;
    void *d_wide; /* the inner gradient, then that of Q, K and V */
} Activations;

/* The caller frees activations->layers, also after a failure. */
bool activations_take(Activations *activations, const Architecture *architecture, const ModelPlan *plan,
                      Pool *pool, Error *error);
