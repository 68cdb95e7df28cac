/* Copies between float32 and a 16-bit type. */
#include "operations.cuh"
#include "parts/chunks.cuh"

namespace gpu {

constexpr int CONVERT_THREADS = 256;

template <typename To, typename From>
static __global__ void __launch_bounds__(CONVERT_THREADS)
    convert_kernel(void *to, const void *from, size_t count, bool aligned) {
    size_t start = ((size_t)blockIdx.x * CONVERT_THREADS + threadIdx.x) * CHUNK;
    if (start >= count)
        return;
    int own = (int)smaller<size_t>(count - start, CHUNK);
    bool whole = aligned && own == CHUNK;
    Chunk values = unpack(fetch_at(static_cast<const From *>(from) + start, own, whole));
    store_at(static_cast<To *>(to) + start, own, whole, pack<To>(values));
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
    Shape shape = {dim3((unsigned)((count - 1) / (CONVERT_THREADS * CHUNK) + 1)), dim3(CONVERT_THREADS)};
    launch_on(device, stream, "convert", kernel, shape, to, from, count, aligned);
}

} // namespace gpu
