/* The innermost loop of every matrix product: a tile of sums that stays in registers. */
#pragma once

#include "device/cpu/kernels/kernels.h"

/* Twelve sums, two loaded vectors and a broadcast fill AVX2's sixteen registers. */
enum { TILE_ROWS = 6, TILE_COLUMNS = 2 * LANES, TILE_UNROLL = 4 };
_Static_assert((int)TILE_COLUMNS <= (int)MAX_TILE_COLUMNS, "tiles must fit the workspace");

typedef struct {
    const float *left; /* element (row, k) is left[row * row_step + k * depth_step] */
    size_t row_step, depth_step;
    const float *right;
    size_t right_stride;
    int depth;
    const float *base; /* is added to the product; may be NULL, or the result */
    size_t base_stride;
    float *result;
    size_t result_stride;
    const float *coming; /* or NULL; the depth / 2 floats from here are fetched meanwhile */
} Tile;

INLINE void add_outer_product(Vector sums[TILE_ROWS][2], Tile *tile) {
    Vector low = load(tile->right), high = load(tile->right + LANES);
#pragma GCC unroll 6
    for (size_t row = 0; row < TILE_ROWS; row++) {
        Vector factor = splat(tile->left[row * tile->row_step]);
        sums[row][0] = add_product(sums[row][0], factor, low);
        sums[row][1] = add_product(sums[row][1], factor, high);
    }
    tile->left += tile->depth_step;
    tile->right += tile->right_stride;
}

INLINE void multiply_tile(Tile tile, bool prefetches) {
    Vector sums[TILE_ROWS][2];
#pragma GCC unroll 6
    for (size_t row = 0; row < TILE_ROWS; row++) {
        sums[row][0] = sums[row][1] = splat(0);
        if (prefetches) {
            __builtin_prefetch(tile.result + row * tile.result_stride, 1);
            __builtin_prefetch(tile.result + row * tile.result_stride + TILE_COLUMNS - 1, 1);
        }
    }
    for (int rounds = tile.depth / TILE_UNROLL; rounds > 0; rounds--) {
        if (prefetches) {
            __builtin_prefetch(tile.coming, 0, 2);
            tile.coming += TILE_UNROLL / 2;
        }
#pragma GCC unroll 4
        for (int k = 0; k < TILE_UNROLL; k++)
            add_outer_product(sums, &tile);
    }
    for (int k = 0; k < tile.depth % TILE_UNROLL; k++)
        add_outer_product(sums, &tile);
#pragma GCC unroll 6
    for (size_t row = 0; row < TILE_ROWS; row++) {
        if (tile.base) {
            sums[row][0] += load(tile.base + row * tile.base_stride);
            sums[row][1] += load(tile.base + row * tile.base_stride + LANES);
        }
        store(tile.result + row * tile.result_stride, sums[row][0]);
        store(tile.result + row * tile.result_stride + LANES, sums[row][1]);
    }
}
