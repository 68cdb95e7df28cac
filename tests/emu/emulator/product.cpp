#include "product.h"

#include <algorithm>
#include <vector>

namespace emu {
namespace {

constexpr size_t TILE_ROWS = 16, TILE_COLUMNS = 4;

/* Widens a matrix into panels of `width` rows (or columns), each laid out along k. */
std::vector<float> pack(const Matrix &matrix, bool k_is_contiguous, size_t count, size_t depth, size_t width,
                        bool uses_tf32) {
    std::vector<float> panels((count + width - 1) / width * width * depth);
    size_t step = k_is_contiguous ? matrix.stride : 1, k_step = k_is_contiguous ? 1 : matrix.stride;
    uint32_t kept_bits = uses_tf32 ? ~0x1fffu : ~0u;
    for (size_t first = 0; first < count; first += width)
        for (size_t k = 0; k < depth; k++)
            for (size_t i = 0; i < std::min(width, count - first); i++) {
                float value = load_element(matrix.element, matrix.values, (first + i) * step + k * k_step);
                panels[first * depth + k * width + i] = float_from_bits(float_bits(value) & kept_bits);
            }
    return panels;
}

struct Tile {
    float sums[TILE_COLUMNS][TILE_ROWS];
};

/* Its panels are private, so the sanitizers have nothing to find here. */
__attribute__((always_inline, no_sanitize("address", "thread", "undefined"))) inline void
multiply_panels(const float *a, const float *b, size_t depth, Tile &tile) {
    typedef float Half __attribute__((vector_size(TILE_ROWS / 2 * sizeof(float)), aligned(4), may_alias));
    Half sums[TILE_COLUMNS][2] = {};
    for (size_t k = 0; k < depth; k++, a += TILE_ROWS, b += TILE_COLUMNS)
#pragma GCC unroll 4
        for (size_t column = 0; column < TILE_COLUMNS; column++) {
            sums[column][0] += reinterpret_cast<const Half *>(a)[0] * b[column];
            sums[column][1] += reinterpret_cast<const Half *>(a)[1] * b[column];
        }
#pragma GCC unroll 4
    for (size_t column = 0; column < TILE_COLUMNS; column++) {
        reinterpret_cast<Half *>(tile.sums[column])[0] = sums[column][0];
        reinterpret_cast<Half *>(tile.sums[column])[1] = sums[column][1];
    }
}

#ifdef __x86_64__
__attribute__((target("avx2,fma"), no_sanitize("address", "thread", "undefined"))) void
multiply_panels_avx2(const float *a, const float *b, size_t depth, Tile &tile) {
    multiply_panels(a, b, depth, tile);
}
#endif

Tile multiply(const float *a, const float *b, size_t depth) {
    Tile tile;
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
        multiply_panels_avx2(a, b, depth, tile);
        return tile;
    }
#endif
    multiply_panels(a, b, depth, tile);
    return tile;
}

Tile multiply_in_halves(const float *a, const float *b, size_t depth, Element output) {
    size_t half = depth / 2;
    Tile tile = multiply(a, b, half),
         rest = multiply(a + half * TILE_ROWS, b + half * TILE_COLUMNS, depth - half);
    for (size_t column = 0; column < TILE_COLUMNS; column++)
        for (size_t row = 0; row < TILE_ROWS; row++)
            tile.sums[column][row] =
                rounded_to(output, tile.sums[column][row]) + rounded_to(output, rest.sums[column][row]);
    return tile;
}

void store_tile(const Product &product, const Tile &tile, size_t first_row, size_t first_column) {
    Element output = product.c.element;
    for (size_t column = first_column; column < std::min(product.n, first_column + TILE_COLUMNS); column++)
        for (size_t row = first_row; row < std::min(product.m, first_row + TILE_ROWS); row++) {
            float value = product.alpha * tile.sums[column - first_column][row - first_row];
            if (product.beta != 0) /* otherwise C need not be valid */
                value +=
                    product.beta * load_element(output, product.c.values, column * product.c.stride + row);
            if (product.bias)
                value += load_element(output, product.bias, row);
            store_element(output, product.d, column * product.d_stride + row, value);
        }
}

} // namespace

void compute(const Product &product) {
    size_t k = product.k;
    std::vector<float> a = pack(product.a, product.a.transposed, product.m, k, TILE_ROWS, product.uses_tf32);
    std::vector<float> b =
        pack(product.b, !product.b.transposed, product.n, k, TILE_COLUMNS, product.uses_tf32);
    for (size_t row = 0; row < product.m; row += TILE_ROWS)
        for (size_t column = 0; column < product.n; column += TILE_COLUMNS) {
            const float *a_panel = &a[row * k], *b_panel = &b[column * k];
            Tile tile = product.splits_in_output ? multiply_in_halves(a_panel, b_panel, k, product.c.element)
                                                 : multiply(a_panel, b_panel, k);
            store_tile(product, tile, row, column);
        }
}

} // namespace emu
