/* A kernel round each PTX wrapper, for nvcc. With -DWITH_CUTE, the same kernels call CuTe's wrappers. */
#include <stdint.h>

#ifdef WITH_CUTE
#include <cute/arch/copy_sm75.hpp>
#include <cute/arch/copy_sm80.hpp>
#include <cute/arch/mma_sm75.hpp>
#include <cute/arch/mma_sm80.hpp>
#include <cutlass/functional.h>
#define EITHER(ours, theirs) theirs
#else
#include <ptx.cuh>
#define EITHER(ours, theirs) ours
#endif

#define KERNEL(name) extern "C" __global__ void name(const uint32_t *words, const float *floats, void *out)
#define FOUR(values) values[0], values[1], values[2], values[3]

template <typename Value>
__device__ __forceinline__ void store(void *out, const Value (&values)[4]) {
    for (int i = 0; i < 4; i++)
        static_cast<Value *>(out)[i] = values[i];
}

KERNEL(mma_m16n8k16_bf16) {
    float sums[4] = {FOUR(floats)};
    uint32_t a[4] = {FOUR(words)};
    EITHER(ptx::mma_m16n8k16_bf16(sums, a, words[4], words[5]),
           cute::SM80_16x8x16_F32BF16BF16F32_TN::fma(FOUR(sums), FOUR(a), words[4], words[5], FOUR(sums)));
    store(out, sums);
}

KERNEL(mma_m16n8k16_fp16) {
    float sums[4] = {FOUR(floats)};
    uint32_t a[4] = {FOUR(words)};
    EITHER(ptx::mma_m16n8k16_fp16(sums, a, words[4], words[5]),
           cute::SM80_16x8x16_F32F16F16F32_TN::fma(FOUR(sums), FOUR(a), words[4], words[5], FOUR(sums)));
    store(out, sums);
}

KERNEL(mma_m16n8k8_fp16) {
    float sums[4] = {FOUR(floats)};
    EITHER(ptx::mma_m16n8k8_fp16(sums, words[0], words[1], words[4]),
           cute::SM75_16x8x8_F32F16F16F32_TN::fma(FOUR(sums), words[0], words[1], words[4], FOUR(sums)));
    store(out, sums);
}

using Row = EITHER(uint4, cute::uint128_t);
extern __shared__ Row rows[];

KERNEL(ldmatrix_x4) {
    uint32_t matrices[4];
    EITHER(ptx::ldmatrix_x4(matrices, rows + 3), cute::SM75_U32x4_LDSM_N::copy(rows[3], FOUR(matrices)));
    store(out, matrices);
}

KERNEL(ldmatrix_x4_trans) {
    uint32_t matrices[4];
    EITHER(ptx::ldmatrix_x4_trans(matrices, rows + 3),
           cute::SM75_U16x8_LDSM_T::copy(rows[3], FOUR(matrices)));
    store(out, matrices);
}

KERNEL(cp_async) {
    const Row *from = static_cast<const Row *>(out);
    for (int real = 0; real < 2; real++) {
        EITHER(ptx::cp_async_16(rows + 3, from, real),
               cute::SM80_CP_ASYNC_CACHEGLOBAL_ZFILL<Row>::copy(*from, rows[3], real));
        EITHER(ptx::cp_async_commit(), cute::cp_async_fence());
    }
    EITHER(ptx::cp_async_wait<1>(), cute::cp_async_wait<1>());
}

KERNEL(fast_reciprocal) {
    *static_cast<float *>(out) =
        EITHER(ptx::fast_reciprocal(*floats), cutlass::reciprocal_approximate_ftz<float>()(*floats));
}

/* CuTe has no wrapper of this alone, so the compiler's own built-in stands in. */
#ifdef WITH_CUTE
extern "C" __device__ float __nvvm_ex2_approx_ftz_f(float);
#endif

KERNEL(fast_exp2) {
    *static_cast<float *>(out) = EITHER(ptx::fast_exp2(*floats), __nvvm_ex2_approx_ftz_f(*floats));
}
