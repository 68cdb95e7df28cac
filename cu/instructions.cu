/* Tests each wrapper of <ptx.cuh> alone, for `doctor`. One warp runs it and leaves four floats a lane, and
 * the host works out what the PTX manual says they must be. */
#include "operations.cuh"
#include "parts/chunks.cuh"

namespace gpu {

constexpr int RESULTS = 4 * WARP;

DEVICE_INLINE void put(float *results, float a, float b, float c, float d) {
    ptx::store_global(results + 4 * threadIdx.x, make_float4(a, b, c, d));
}

/* Small whole numbers, exact in both 16-bit types, with no symmetry to hide a swap. */
HOST_DEVICE_INLINE float left_at(int row, int k) {
    return (float)((int)(dropout_mix(row * 16 + k + 1) % 31) - 15);
}

HOST_DEVICE_INLINE float right_at(int k, int column) {
    return left_at(column + 16, k);
}

template <typename T, int Depth>
static __global__ void test_mma_kernel(float *results) {
    int g = (int)threadIdx.x / 4, k = (int)threadIdx.x % 4 * 2;
    uint32_t a[4], b[2];
    float sums[4];
#pragma unroll
    for (int i = 0; i < 4; i++) {
        a[i] = pack_pair<T>(left_at(g + i % 2 * 8, k + i / 2 * 8), left_at(g + i % 2 * 8, k + i / 2 * 8 + 1));
        b[i % 2] = pack_pair<T>(right_at(k + i % 2 * 8, g), right_at(k + i % 2 * 8 + 1, g));
        sums[i] = (float)(4 * threadIdx.x + i);
    }
    if (Depth == 8)
        ptx::mma_m16n8k8_fp16(sums, a[0], a[1], b[0]);
    else if (std::is_same<T, Bf16>::value)
        ptx::mma_m16n8k16_bf16(sums, a, b[0], b[1]);
    else
        ptx::mma_m16n8k16_fp16(sums, a, b[0], b[1]);
    put(results, sums[0], sums[1], sums[2], sums[3]);
}

template <int Depth>
static float expected_mma(int lane, int i) {
    float sum = (float)(4 * lane + i);
    for (int k = 0; k < Depth; k++)
        sum += left_at(lane / 4 + i / 2 * 8, k) * right_at(k, lane % 4 * 2 + i % 2);
    return sum;
}

/* Shared element e holds e. Lanes name the rows backwards, so that their addresses matter. */
template <bool Transposed>
static __global__ void test_ldmatrix_kernel(float *results) {
    STATIC_SHARED(uint16_t, shared, WARP * CHUNK);
    for (int i = (int)threadIdx.x; i < WARP * CHUNK; i += WARP)
        ptx::store_shared(shared + i, (uint16_t)i);
    __syncwarp();
    uint32_t pairs[4];
    const uint16_t *row = shared + (WARP - 1 - threadIdx.x) * CHUNK;
    if (Transposed)
        ptx::ldmatrix_x4_trans(pairs, row);
    else
        ptx::ldmatrix_x4(pairs, row);
    put(results, (float)pairs[0], (float)pairs[1], (float)pairs[2], (float)pairs[3]);
}

template <bool Transposed>
static float expected_ldmatrix(int lane, int matrix) {
    int pair = 0;
    for (int half = 0; half < 2; half++) {
        int g = lane / 4, across = lane % 4 * 2 + half;
        int row = Transposed ? across : g, column = Transposed ? g : across;
        pair |= ((WARP - 1 - (8 * matrix + row)) * CHUNK + column) << 16 * half;
    }
    return (float)pair;
}

/* The source lies after the results. Every third lane asks for zeros. */
static __global__ void test_cp_async_kernel(float *results) {
    STATIC_SHARED(float, shared, RESULTS);
    float base = (float)(4 * threadIdx.x + 1), *source = results + RESULTS;
    put(source, base, base + 1, base + 2, base + 3);
    ptx::store_shared(shared + 4 * threadIdx.x, make_float4(-1, -1, -1, -1));
    __syncthreads();
    ptx::cp_async_16(shared + 4 * threadIdx.x, source + 4 * threadIdx.x, threadIdx.x % 3 != 0);
    ptx::cp_async_commit();
    ptx::cp_async_wait<0>();
    __syncthreads();
    float4 got = ptx::load_shared<float4>(shared + 4 * (threadIdx.x ^ 1));
    put(results, got.x, got.y, got.z, got.w);
}

static float expected_cp_async(int lane, int i) {
    return (lane ^ 1) % 3 != 0 ? (float)(4 * (lane ^ 1) + i + 1) : 0.0f;
}

/* Steps of a quarter of the last place, from a power of two on: every case of rounding, with both ties. */
template <typename T, int Bits>
static __global__ void test_packing_kernel(float *results) {
    float value = (float)(1 << Bits) + (float)threadIdx.x / 4;
    float2 first = unpack_pair<T>(pack_pair<T>(value, -value));
    float2 second = unpack_pair<T>(pack_pair<T>(value / 64, 3));
    put(results, first.x, first.y, second.x, second.y);
}

template <int Bits>
static float expected_packing(int lane, int i) {
    float rounded = (float)(1 << Bits) + nearbyintf((float)lane / 4);
    const float values[4] = {rounded, -rounded, rounded / 64, 3};
    return values[i];
}

static __global__ void test_exp2_kernel(float *results) {
    float x = (float)threadIdx.x;
    put(results, ptx::fast_exp2(x / 8), ptx::fast_exp2(-3.25f * x), ptx::fast_exp2(-INFINITY),
        ptx::fast_exp2(-130 - x));
}

static float expected_exp2(int lane, int i) {
    return i == 0 ? exp2f((float)lane / 8) : i == 1 ? exp2f(-3.25f * (float)lane) : 0.0f;
}

static __global__ void test_reciprocal_kernel(float *results) {
    float x = (float)(threadIdx.x + 1);
    put(results, ptx::fast_reciprocal(x), ptx::fast_reciprocal(-x / 64), ptx::fast_reciprocal(x * 0x1p40f),
        ptx::fast_reciprocal(INFINITY));
}

static float expected_reciprocal(int lane, int i) {
    const float factors[4] = {1, -64, 0x1p-40f, 0};
    return factors[i] / (float)(lane + 1);
}

/* More than a kernel may have without asking, and no more than any supported GPU has. */
constexpr int LARGE_SHARED_BYTES = 60 << 10;

static __global__ void test_shared_kernel(float *results) {
    DYNAMIC_SHARED(float, shared);
    float *last = shared + LARGE_SHARED_BYTES / sizeof(float) - RESULTS, base = (float)(4 * threadIdx.x);
    ptx::store_shared(last + 4 * threadIdx.x, make_float4(base, base + 1, base + 2, base + 3));
    __syncthreads();
    float4 got = ptx::load_shared<float4>(last + 4 * (WARP - 1 - threadIdx.x));
    put(results, got.x, got.y, got.z, got.w);
}

static float expected_shared(int lane, int i) {
    return (float)(4 * (WARP - 1 - lane) + i);
}

struct InstructionTest {
    const char *name;
    int architecture; /* the first that has it */
    void (*kernel)(float *results);
    float (*expected)(int lane, int i);
    float tolerance; /* relative */
    size_t shared_bytes;
};

static const InstructionTest TESTS[] = {
    {"dynamic shared memory", 70, test_shared_kernel, expected_shared, 0, LARGE_SHARED_BYTES},
    {"cvt to bf16", 70, test_packing_kernel<Bf16, 7>, expected_packing<7>, 0, 0},
    {"cvt to fp16", 70, test_packing_kernel<Fp16, 10>, expected_packing<10>, 0, 0},
    {"ex2.approx", 70, test_exp2_kernel, expected_exp2, 1e-6f, 0},
    {"rcp.approx", 70, test_reciprocal_kernel, expected_reciprocal, 1e-6f, 0},
    {"ldmatrix.x4", 75, test_ldmatrix_kernel<false>, expected_ldmatrix<false>, 0, 0},
    {"ldmatrix.x4.trans", 75, test_ldmatrix_kernel<true>, expected_ldmatrix<true>, 0, 0},
    {"mma.m16n8k8 fp16", 75, test_mma_kernel<Fp16, 8>, expected_mma<8>, 0, 0},
    {"mma.m16n8k16 fp16", 80, test_mma_kernel<Fp16, 16>, expected_mma<16>, 0, 0},
    {"mma.m16n8k16 bf16", 80, test_mma_kernel<Bf16, 16>, expected_mma<16>, 0, 0},
    {"cp.async", 80, test_cp_async_kernel, expected_cp_async, 0, 0},
};

static bool passes(Device *device, const InstructionTest &test, float *results, float *host) {
    fill(device, STREAM_COMPUTE, results, 0xff, RESULTS * sizeof(float));
    launch(device, test.name, test.kernel, {dim3(1), dim3(WARP), test.shared_bytes}, results);
    download(device, STREAM_COMPUTE, host, results, RESULTS * sizeof(float));
    if (!healthy(device) ||
        !succeeded(device, cudaStreamSynchronize(device->streams[STREAM_COMPUTE]), test.name))
        return false;
    for (int i = 0; i < RESULTS; i++) {
        float expected = test.expected(i / 4, i % 4);
        if (!(fabsf(host[i] - expected) <= test.tolerance * fabsf(expected)))
            return false;
    }
    return true;
}

void test_instructions(Device *device, const Findings *findings, void *scratch) {
    float *host = static_cast<float *>(allocate_pinned(device, RESULTS * sizeof(float)));
    if (!host) {
        fail(&device->error, "GPU %d: there is no pinned host memory. Raise ulimit -l.", device->index);
        return;
    }
    for (const InstructionTest &test : TESTS)
        if (healthy(device) && device->architecture >= test.architecture)
            findings->result(findings->context, test.name,
                             passes(device, test, static_cast<float *>(scratch), host));
    release_pinned(device, host);
}

} // namespace gpu
