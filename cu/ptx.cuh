/* The one header that differs between the real build and the emulator's: the launch, shared memory and each
 * PTX instruction. It is included as <ptx.cuh>, so that an include path can replace it.
 *
 * Nothing here has logic of its own, because tests without a GPU cannot run it. `doctor` checks each wrapper
 * on the hardware. An instruction that the architecture lacks traps. */
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>
#include <stdint.h>

/* Both declare `name` in a kernel's body, aligned to 16 bytes. Use it only as a `type *`. */
#define STATIC_SHARED(type, name, count) __shared__ __align__(16) type name[count]
#define DYNAMIC_SHARED(type, name)                                                                           \
    extern __shared__ uint4 dynamic_shared[];                                                                \
    type *name = reinterpret_cast<type *>(dynamic_shared)

#ifdef __CUDA_ARCH__
#define PTX_ARCHITECTURE (__CUDA_ARCH__ / 10)
#else
#define PTX_ARCHITECTURE 0
#endif

namespace ptx {

/* `name` is a string literal, for the emulator's reports. */
template <typename... Parameters, typename... Arguments>
cudaError_t launch(const char * /* name */, void (*kernel)(Parameters...), dim3 grid, dim3 block,
                   size_t shared_bytes, cudaStream_t stream, Arguments... arguments) {
    cudaLaunchConfig_t config = {};
    config.gridDim = grid;
    config.blockDim = block;
    config.dynamicSmemBytes = shared_bytes;
    config.stream = stream;
    return cudaLaunchKernelEx(&config, kernel, arguments...);
}

/* Needed, on each device, for more than 48 KiB of dynamic shared memory. */
template <typename... Parameters>
cudaError_t allow_shared_bytes(void (*kernel)(Parameters...), int bytes) {
    return cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes);
}

/* What architecture() will be on the current device: below the device's own where older code runs on it. */
template <typename... Parameters>
cudaError_t compiled_architecture(void (*kernel)(Parameters...), int *architecture) {
    cudaFuncAttributes attributes = {};
    cudaError_t status = cudaFuncGetAttributes(&attributes, kernel);
    *architecture = attributes.ptxVersion;
    return status;
}

/* 90 for sm_90. A constant here but not on the emulator, so test it with a plain `if`. */
__device__ __forceinline__ int architecture() {
    return PTX_ARCHITECTURE;
}

/* One access of 2, 4, 8 or 16 bytes, at an address that is a multiple of its size. */
template <typename Value>
__device__ __forceinline__ Value load_global(const void *from) {
    return *static_cast<const Value *>(from);
}

template <typename Value>
__device__ __forceinline__ void store_global(void *to, Value value) {
    *static_cast<Value *>(to) = value;
}

template <typename Value>
__device__ __forceinline__ Value load_shared(const void *from) {
    return *static_cast<const Value *>(from);
}

template <typename Value>
__device__ __forceinline__ void store_shared(void *to, Value value) {
    *static_cast<Value *>(to) = value;
}

/* Two 16-bit floats in a register, the first in its low half. Packing rounds to nearest, ties to even. */
__device__ __forceinline__ uint32_t pack_bf16(float low, float high) {
    __nv_bfloat162 pair = __floats2bfloat162_rn(low, high);
    return *reinterpret_cast<uint32_t *>(&pair);
}

__device__ __forceinline__ uint32_t pack_fp16(float low, float high) {
    __half2 pair = __floats2half2_rn(low, high);
    return *reinterpret_cast<uint32_t *>(&pair);
}

__device__ __forceinline__ float2 unpack_fp16(uint32_t pair) {
    return __half22float2(*reinterpret_cast<__half2 *>(&pair));
}

/* 2^x to two units in the last place; subnormal results become 0. */
__device__ __forceinline__ float fast_exp2(float x) {
    float result;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
    return result;
}

/* 1 / x to one unit in the last place; subnormal arguments and results count as 0. */
__device__ __forceinline__ float fast_reciprocal(float x) {
    float result;
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
    return result;
}

/* sums += A B, by a whole warp. */
__device__ __forceinline__ void mma_m16n8k16_bf16(float (&sums)[4], const uint32_t (&a)[4], uint32_t b0,
                                                  uint32_t b1) {
#if PTX_ARCHITECTURE >= 80
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
#else
    __trap();
#endif
}

__device__ __forceinline__ void mma_m16n8k16_fp16(float (&sums)[4], const uint32_t (&a)[4], uint32_t b0,
                                                  uint32_t b1) {
#if PTX_ARCHITECTURE >= 80
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
#else
    __trap();
#endif
}

__device__ __forceinline__ void mma_m16n8k8_fp16(float (&sums)[4], uint32_t a0, uint32_t a1, uint32_t b0) {
#if PTX_ARCHITECTURE >= 75
    asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 "
                 "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
                 : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
                 : "r"(a0), "r"(a1), "r"(b0));
#else
    __trap();
#endif
}

__device__ __forceinline__ uint32_t shared_address(const void *pointer) {
    return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

/* Four 8x8 matrices of 16-bit elements. Lane 8j + r gives the shared address of row r of matrix j. */
__device__ __forceinline__ void ldmatrix_x4(uint32_t (&matrices)[4], const void *row) {
#if PTX_ARCHITECTURE >= 75
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(matrices[0]), "=r"(matrices[1]), "=r"(matrices[2]), "=r"(matrices[3])
                 : "r"(shared_address(row))
                 : "memory");
#else
    __trap();
#endif
}

__device__ __forceinline__ void ldmatrix_x4_trans(uint32_t (&matrices)[4], const void *row) {
#if PTX_ARCHITECTURE >= 75
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(matrices[0]), "=r"(matrices[1]), "=r"(matrices[2]), "=r"(matrices[3])
                 : "r"(shared_address(row))
                 : "memory");
#else
    __trap();
#endif
}

/* Starts to copy 16 bytes from global to shared memory or, unless `real`, to write 16 zeros there. */
__device__ __forceinline__ void cp_async_16(void *to, const void *from, bool real) {
#if PTX_ARCHITECTURE >= 80
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                 :
                 : "r"(shared_address(to)), "l"(__cvta_generic_to_global(from)), "r"(real ? 16 : 0)
                 : "memory");
#else
    __trap();
#endif
}

__device__ __forceinline__ void cp_async_commit() {
#if PTX_ARCHITECTURE >= 80
    asm volatile("cp.async.commit_group;" ::: "memory");
#else
    __trap();
#endif
}

/* Waits until at most `Pending` of this thread's committed groups are unfinished. */
template <int Pending>
__device__ __forceinline__ void cp_async_wait() {
#if PTX_ARCHITECTURE >= 80
    asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
#else
    __trap();
#endif
}

} // namespace ptx
