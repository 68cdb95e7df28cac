/* Copies between float32 and a 16-bit type. */
#include "operations.cuh"
#include "parts/chunks.cuh"

namespace gpu {

constexpr int CONVERT_THREADS = 256, QUADS_PER_THREAD = 4;
constexpr int BLOCK_ELEMENTS = 4 * QUADS_PER_THREAD * CONVERT_THREADS;

template <typename To, typename From>
static __global__ void __launch_bounds__(CONVERT_THREADS)
    convert_kernel(void *all_to, const void *all_from, size_t count, bool aligned) {
    size_t start = (size_t)blockIdx.x * BLOCK_ELEMENTS;
    To *to = static_cast<To *>(all_to) + start;
    const From *from = static_cast<const From *>(all_from) + start;
    int own = (int)smaller<size_t>(count - start, BLOCK_ELEMENTS), in_quads = aligned ? own / 4 * 4 : 0;
    float4 quads[QUADS_PER_THREAD];
#pragma unroll
    for (int i = 0; i < QUADS_PER_THREAD; i++) {
        int at = 4 * (i * CONVERT_THREADS + (int)threadIdx.x);
        quads[i] = at < in_quads ? load_quad(from + at) : float4{};
    }
#pragma unroll
    for (int i = 0; i < QUADS_PER_THREAD; i++) {
        int at = 4 * (i * CONVERT_THREADS + (int)threadIdx.x);
        if (at < in_quads)
            store_quad(to + at, quads[i]);
    }
    for (int at = in_quads + (int)threadIdx.x; at < own; at += CONVERT_THREADS)
        store_element(to + at, load_element(from + at));
}

template <typename T>
constexpr auto narrowing = convert_kernel<T, float>;

template <typename T>
constexpr auto widening = convert_kernel<float, T>;

void convert(Device *device, Stream stream, void *to, Precision to_precision, const void *from,
             Precision from_precision, size_t count) {
    if (count == 0)
        return;
    auto kernel = from_precision == PRECISION_FP32
                      ? by_precision(to_precision, narrowing<float>, narrowing<Bf16>, narrowing<Fp16>)
                      : by_precision(from_precision, widening<float>, widening<Bf16>, widening<Fp16>);
    bool aligned = (reinterpret_cast<uintptr_t>(to) | reinterpret_cast<uintptr_t>(from)) % 16 == 0;
    Shape shape = {dim3((unsigned)((count - 1) / BLOCK_ELEMENTS + 1)), dim3(CONVERT_THREADS)};
    launch_on(device, stream, "convert", kernel, shape, to, from, count, aligned);
}

} // namespace gpu
