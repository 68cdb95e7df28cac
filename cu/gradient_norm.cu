/* The gradient's sum of squares, and the decision that a step takes from it. */
#include "operations.cuh"
#include "parts/sums.cuh"

namespace gpu {

constexpr int SQUARE_THREADS = 256;

/* The block's sum of the squares of values[0, count) goes to partials[blockIdx.x]. */
DEVICE_INLINE void sum_squares(const float *values, size_t count, float *partials, float *exchange) {
    size_t vectors = reinterpret_cast<uintptr_t>(values) % 16 == 0 ? count / 4 : 0;
    float sum[1] = {};
#pragma unroll 4
    for (size_t i = threadIdx.x; i < vectors; i += SQUARE_THREADS) {
        float4 four = ptx::load_global<float4>(values + 4 * i);
        sum[0] += four.x * four.x + four.y * four.y + four.z * four.z + four.w * four.w;
    }
    for (size_t i = 4 * vectors + threadIdx.x; i < count; i += SQUARE_THREADS) {
        float value = load_element(values + i);
        sum[0] += value * value;
    }
    RowSums{exchange}.sum(sum);
    if (threadIdx.x == 0)
        partials[blockIdx.x] = sum[0];
}

static __global__ void __launch_bounds__(SQUARE_THREADS)
    squares_kernel(const float *values, size_t count, size_t block_count, float *partials) {
    STATIC_SHARED(float, exchange, RowSums::SHARED_FLOATS);
    size_t start = blockIdx.x * block_count;
    sum_squares(values + start, smaller(block_count, count - start), partials, exchange);
}

static __global__ void __launch_bounds__(SQUARE_THREADS)
    segment_squares_kernel(const float *gradients, const Segment *segments, float *partials) {
    STATIC_SHARED(float, exchange, RowSums::SHARED_FLOATS);
    sum_squares(gradients + segments[blockIdx.x].offset, segments[blockIdx.x].count, partials, exchange);
}

static __global__ void settle_step_kernel(StepState *state, StepRule rule) {
    if (threadIdx.x == 0)
        step_state_settle(state, rule);
}

void add_squares(Device *device, const float *values, size_t count, StepState *state) {
    constexpr size_t GRAIN = 16 * SQUARE_THREADS;
    size_t block_count = ((count - 1) / (GRAIN * MOST_SQUARE_BLOCKS) + 1) * GRAIN;
    size_t blocks = (count - 1) / block_count + 1;
    float *partials = take_scratch(device, blocks);
    launch(device, "squares", squares_kernel, {dim3((unsigned)blocks), dim3(SQUARE_THREADS)}, values, count,
           block_count, partials);
    add_to_total(device, &state->totals[TOTAL_SQUARES], 1, partials, blocks);
}

void add_segment_squares(Device *device, const float *gradients, const Segment *segments, int count,
                         StepState *state) {
    float *partials = take_scratch(device, count);
    launch(device, "segment_squares", segment_squares_kernel, {dim3(count), dim3(SQUARE_THREADS)}, gradients,
           segments, partials);
    add_to_total(device, &state->totals[TOTAL_SQUARES], 1, partials, count);
}

void settle_step(Device *device, StepState *state, const StepRule *rule) {
    launch(device, "settle_step", settle_step_kernel, {dim3(1), dim3(WARP)}, state, *rule);
}

} // namespace gpu
