/* The kinds of tensor that trials make. */
#pragma once

#include "device/twin/side.h"

static inline TensorSpec activation(const char *name, int width, Fill fill, float deviation) {
    return (TensorSpec){name,         .width = width,         .padding = PADDING_ZERO,
                        .fill = fill, .deviation = deviation, .elements = true};
}

static inline void *input_of(Side *side, const char *name, int width, float deviation) {
    return side_tensor(side, activation(name, width, FILL_RANDOM, deviation));
}

static inline void *gradient_of(Side *side, const char *name, int width) {
    return side_tensor(side, activation(name, width, FILL_RANDOM_TOKENS, 1));
}

static inline void *output_of(Side *side, const char *name, int width) {
    return side_tensor(side, activation(name, width, FILL_POISON, 0));
}

static inline float *floats_of(Side *side, const char *name, int rows, int width, float mean,
                               float deviation) {
    return side_tensor(
        side, (TensorSpec){name, rows, width, .fill = FILL_RANDOM, .mean = mean, .deviation = deviation});
}

static inline float *logits_of(Side *side, const char *name, Fill fill, float deviation) {
    return side_tensor(
        side, (TensorSpec){name, .width = 2, .padding = PADDING_ZERO, .fill = fill, .deviation = deviation});
}

/* What it holds beforehand is as large as a sum of `terms`, so that neither can hide the other. */
static inline float *parameter_gradient_of(Side *side, const char *name, int rows, int width, int terms) {
    Fill fill = has(side, ACCUMULATE) ? FILL_RANDOM : FILL_POISON;
    return side_tensor(side, (TensorSpec){name, rows, width, .fill = fill, .deviation = sqrtf((float)terms)});
}

/* Q and K this large give scores a deviation of two: near-uniform attention would hide faults in both. */
static inline void *qkv_of(Side *side, const char *name, int width) {
    return input_of(side, name, 3 * width, 1.4f);
}
