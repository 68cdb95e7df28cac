/* The second stage of sums that span blocks. */
#include "parts/sums.cuh"

namespace gpu {

constexpr int FINISH_COLUMNS = 32; /* a block's: one cache line of each strip */
constexpr int MOST_FINISH_DEPTH = 32, FINISH_FLOATS = MOST_FINISH_DEPTH * FINISH_COLUMNS;

static __global__ void __launch_bounds__(FINISH_COLUMNS / 4 * MOST_FINISH_DEPTH)
    finish_columns_kernel(ColumnSums sums, SumTarget first, SumTarget second, SumTarget third,
                          SumTarget fourth, bool accumulate) {
    STATIC_SHARED(float, shared, FINISH_FLOATS);
    /* An array of parameters, indexed at run time, would be copied to local memory. */
    SumTarget target = first;
    if (blockIdx.y == 1)
        target = second;
    if (blockIdx.y == 2)
        target = third;
    if (blockIdx.y == 3)
        target = fourth;
    int start = (int)blockIdx.x * FINISH_COLUMNS;
    if (!target.values || start >= target.count)
        return;

    int column = start + 4 * (int)threadIdx.x;
    float4 total = {};
    if (column < sums.pitch) {
        const float *set = sums.partials + (size_t)blockIdx.y * sums.strips * sums.pitch;
#pragma unroll 4
        for (int strip = (int)threadIdx.y; strip < sums.strips; strip += (int)blockDim.y)
            ColumnSums::add(total, ptx::load_global<float4>(set + (size_t)strip * sums.pitch + column));
    }
    ptx::store_shared(shared + 4 * thread_in_block(), total);
    __syncthreads();

    int own = thread_in_block();
    if (own >= FINISH_COLUMNS || start + own >= target.count)
        return;
    float sum = 0;
    for (int row = 0; row < (int)blockDim.y; row++)
        sum += ptx::load_shared<float>(shared + row * FINISH_COLUMNS + own);
    float *to = target.values + start + own;
    store_element(to, accumulate ? load_element(to) + sum : sum);
}

size_t most_partial_sums(const Device *device, int rows, int width) {
    int strips =
        smaller(divide_up(rows, FEWEST_STRIP_ROWS), device->processors * SUMMING_BLOCKS_PER_PROCESSOR);
    return (size_t)MOST_COLUMN_SETS * larger(strips, 1) * round_up(width, CHUNK);
}

ColumnSums start_column_sums(Device *device, const Shape &shape, int width, int sets) {
    int strips = (int)shape.grid.x, pitch = round_up(width, CHUNK);
    return {take_scratch(device, (size_t)sets * strips * pitch), strips, pitch};
}

void finish_column_sums(Device *device, const ColumnSums &sums, int sets, SumTargets targets,
                        bool accumulate) {
    int depth = smaller(round_up(divide_up(sums.strips, 2), 4), MOST_FINISH_DEPTH);
    Shape shape = {dim3(divide_up(sums.pitch, FINISH_COLUMNS), sets), dim3(FINISH_COLUMNS / 4, depth)};
    launch(device, "finish_columns", finish_columns_kernel, shape, sums, targets.sets[0], targets.sets[1],
           targets.sets[2], targets.sets[3], accumulate);
}

static __global__ void __launch_bounds__(MOST_STRIP_THREADS)
    add_to_total_kernel(float *total, float factor, const float *terms, size_t count) {
    STATIC_SHARED(float, shared, RowSums::SHARED_FLOATS);
    float sum[1] = {};
#pragma unroll 8
    for (size_t i = threadIdx.x; i < count; i += blockDim.x)
        sum[0] += load_element(terms + i);
    RowSums{shared}.sum(sum);
    if (threadIdx.x == 0)
        *total += factor * sum[0];
}

void add_to_total(Device *device, float *total, float factor, const float *terms, size_t count) {
    int threads = round_up((int)smaller<size_t>(count / 8 + 1, MOST_STRIP_THREADS), WARP);
    launch(device, "add_to_total", add_to_total_kernel, {dim3(1), dim3(threads)}, total, factor, terms,
           count);
}

} // namespace gpu
