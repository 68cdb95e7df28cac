/* Runs one warp instruction on registers from standard input, and writes the registers that it gives.
 * test_against_cute.py fills and reads them by CuTe's layouts. */
#include "checks.cuh"

#include <cstdio>

namespace {

struct alignas(16) Lane {
    uint32_t a[4], b[4];
    float sums[4];
};

template <typename Body>
void run_on_lanes(Body body) {
    std::vector<Lane> lanes(32);
    expect(fread(lanes.data(), sizeof(Lane), 32, stdin) == 32);
    Lane *on_device = to_device(lanes);
    run_block(32, [=](int lane) { body(on_device[lane], lane); });
    expect(fwrite(to_host(on_device, 32).data(), sizeof(Lane), 32, stdout) == 32);
}

/* Each lane's row is its `a`, kept in shared memory in reverse order so that the addresses matter. */
const void *stage_row(const Lane &own, int lane) {
    STATIC_SHARED(uint4, rows, 32);
    memcpy(&rows[31 - lane], own.a, sizeof own.a);
    __syncwarp();
    return &rows[31 - lane];
}

} // namespace

PROGRAM(mma_m16n8k16_bf16) {
    run_on_lanes([](Lane &own, int) { ptx::mma_m16n8k16_bf16(own.sums, own.a, own.b[0], own.b[1]); });
}

PROGRAM(mma_m16n8k16_fp16) {
    run_on_lanes([](Lane &own, int) { ptx::mma_m16n8k16_fp16(own.sums, own.a, own.b[0], own.b[1]); });
}

PROGRAM(mma_m16n8k8_fp16) {
    run_on_lanes([](Lane &own, int) { ptx::mma_m16n8k8_fp16(own.sums, own.a[0], own.a[1], own.b[0]); });
}

PROGRAM(ldmatrix_x4) {
    run_on_lanes([](Lane &own, int lane) { ptx::ldmatrix_x4(own.b, stage_row(own, lane)); });
}

PROGRAM(ldmatrix_x4_trans) {
    run_on_lanes([](Lane &own, int lane) { ptx::ldmatrix_x4_trans(own.b, stage_row(own, lane)); });
}

/* The emulator's 16-bit conversions against the host versions of the intrinsics that cu/ptx.cuh calls. */
PROGRAM(conversions_match_nvidias) {
    for (uint64_t bits = 0; bits < 1ull << 32; bits += 0x1000)
        for (uint32_t nudge : {0u, 1u, 0xfffu}) {
            float low = __uint_as_float(uint32_t(bits) + nudge), high = -0.5f * low;
            if (isnan(low))
                continue;
            __nv_bfloat162_raw brain = __floats2bfloat162_rn(low, high);
            __half2 pair = __floats2half2_rn(low, high);
            __half2_raw half = pair;
            expect(ptx::pack_bf16(low, high) == (brain.x | uint32_t(brain.y) << 16));
            expect(ptx::pack_fp16(low, high) == (half.x | uint32_t(half.y) << 16));
            float2 ours = ptx::unpack_fp16(ptx::pack_fp16(low, high)), theirs = __half22float2(pair);
            expect(ours.x == theirs.x && ours.y == theirs.y);
        }
}
