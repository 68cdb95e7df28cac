/* The dropout mask: a counter-based hash, the same on every backend, recomputed in backward and never stored.
 *
 * A window's key comes from the seed, the step and its place in the whole batch, so the mask does not depend
 * on which replica or pass gets the window. One hash decides two neighbouring elements. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#ifdef __CUDACC__
#define EVERYWHERE static inline __host__ __device__
#else
#define EVERYWHERE static inline
#endif

typedef struct {
    uint32_t site;      /* which dropout of the model this is */
    uint32_t threshold; /* an element stays if its 16-bit draw is at least this; 0 is no dropout */
    float scale;        /* for what stays */
} Dropout;

static inline Dropout dropout_at(uint32_t site, double probability) {
    Dropout dropout = {site, (uint32_t)(probability * 65536 + 0.5), (float)(1 / (1 - probability))};
    return dropout;
}

EVERYWHERE uint32_t dropout_mix(uint32_t bits) {
    bits = (bits ^ (bits >> 16)) * 0x7feb352du;
    bits = (bits ^ (bits >> 15)) * 0x846ca68bu;
    return bits ^ (bits >> 16);
}

/* `head` is 0 outside attention. */
EVERYWHERE uint32_t dropout_key(uint32_t window_key, uint32_t site, uint32_t head) {
    return dropout_mix(window_key ^ dropout_mix((site << 12) + head + 1));
}

/* The draws of columns 2 * pair (low half) and 2 * pair + 1 (high half). `row` is a token's place in its
 * window; a column is a feature, or in attention the key's place in the window. */
EVERYWHERE uint32_t dropout_draws(uint32_t key, uint32_t row, uint32_t pair) {
    return dropout_mix(key ^ ((row << 16) + pair));
}

EVERYWHERE bool dropout_keeps(uint32_t key, uint32_t row, uint32_t column, uint32_t threshold) {
    return (dropout_draws(key, row, column >> 1) >> (16 * (column & 1)) & 0xffffu) >= threshold;
}
