/* LayerNorm on a strip's rows, shared by the embedding and the residual operation. The whole block calls
 * these together; a row that is not `real` holds zeros, and gives zeros. */
#pragma once

#include "parts/sums.cuh"

namespace gpu {

constexpr int NORM_BACKWARD_BLOCKS_PER_PROCESSOR = 3;
static_assert(NORM_BACKWARD_BLOCKS_PER_PROCESSOR <= SUMMING_BLOCKS_PER_PROCESSOR, "scratch is sized by it");

struct NormForward {
    Chunk gain, shift;

    DEVICE_INLINE NormForward(const Norm &norm, const Columns &columns)
        : gain(columns.load_vector(norm.gain)), shift(columns.load_vector(norm.shift)) {}

    DEVICE_INLINE Chunk apply(const Norm &norm, const Columns &columns, RowSums &row_sums, int row, bool real,
                              Chunk values) const {
        float per_column = 1.0f / (float)columns.width, total[1] = {}, squares[1] = {};
#pragma unroll
        for (int i = 0; i < CHUNK; i++)
            total[0] += values.at[i];
        row_sums.sum(total);
        float mean = total[0] * per_column;
#pragma unroll
        for (int i = 0; i < CHUNK; i++) {
            values.at[i] = columns.has(i) ? values.at[i] - mean : 0.0f;
            squares[0] += values.at[i] * values.at[i];
        }
        row_sums.sum(squares);
        float inverse_deviation = ptx::fast_reciprocal(sqrtf(squares[0] * per_column + norm.epsilon));
        if (real && threadIdx.x == 0 && norm.statistics)
            ptx::store_global(norm.statistics + 2 * (size_t)row, make_float2(mean, inverse_deviation));
#pragma unroll
        for (int i = 0; i < CHUNK; i++)
            values.at[i] = real ? values.at[i] * inverse_deviation * gain.at[i] + shift.at[i] : 0.0f;
        return values;
    }
};

/* What backward reads of one row. It is fetched a row ahead, to keep memory busy across the barrier. */
template <typename T>
struct NormRow {
    Packed<T> input, d_output;
    float2 statistics;
    RowMask mask;

    static DEVICE_INLINE NormRow fetch(const Batch &batch, const Norm &norm, const Dropout &dropout,
                                       const Columns &columns, const void *input, const void *d_output,
                                       int row) {
        if (row >= batch.tokens)
            return {};
        return {columns.fetch<T>(input, row), columns.fetch<T>(d_output, row),
                ptx::load_global<float2>(norm.statistics + 2 * (size_t)row),
                RowMask::of(batch, dropout, row)};
    }
};

struct NormBackward {
    Chunk gain, d_gain = {}, d_shift = {};

    DEVICE_INLINE NormBackward(const Norm &norm, const Columns &columns)
        : gain(columns.load_vector(norm.gain)) {}

    /* Returns the input's gradient. */
    DEVICE_INLINE Chunk apply(const Columns &columns, RowSums &row_sums, float2 statistics, Chunk input,
                              Chunk gradient) {
        float mean = statistics.x, inverse_deviation = statistics.y, sums[2] = {};
#pragma unroll
        for (int i = 0; i < CHUNK; i++) {
            input.at[i] = (input.at[i] - mean) * inverse_deviation;
            d_gain.at[i] += gradient.at[i] * input.at[i];
            d_shift.at[i] += gradient.at[i];
            gradient.at[i] *= gain.at[i];
            sums[0] += gradient.at[i];
            sums[1] += gradient.at[i] * input.at[i];
        }
        row_sums.sum(sums);
        float per_column = 1.0f / (float)columns.width;
#pragma unroll
        for (int i = 0; i < CHUNK; i++)
            gradient.at[i] =
                inverse_deviation * (gradient.at[i] - (sums[0] + input.at[i] * sums[1]) * per_column);
        return gradient;
    }
};

} // namespace gpu
