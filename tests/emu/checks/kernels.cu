/* Launch limits, barriers, warps and shared memory. */
#include "checks.cuh"

REFUSED(too_many_threads, "a block of (32, 33, 1) threads is outside the limits") {
    launch(1, {32, 32u + wrong}, 0, nullptr, [](int) {});
}

REFUSED(empty_grid, "a grid of (0, 1, 1) blocks") {
    launch(!wrong, 32, 0, nullptr, [](int) {});
}

REFUSED(too_tall_a_grid, "a grid of (1, 65536, 1) blocks") {
    launch({1, 65535u + wrong}, 1, 0, nullptr, [](int) {});
}

static __global__ void do_nothing() {}

REFUSED(shared_memory_allowed_on_another_gpu, "49153 bytes of dynamic shared memory, but 49152 are allowed") {
    ok(ptx::allow_shared_bytes(do_nothing, 64 << 10));
    ok(cudaSetDevice(wrong));
    ok(ptx::launch("nothing", do_nothing, 1, 1, (48 << 10) + 1, nullptr));
}

REFUSED(shared_memory_beyond_the_architecture, "sm_86 has 101376 for a block", "EMU_ARCH=86") {
    ok(ptx::allow_shared_bytes(do_nothing, (99 << 10) + wrong));
}

REFUSED(static_and_dynamic_shared_memory_add_up, "come to 49168 bytes") {
    auto body = [](int) {
        STATIC_SHARED(char, bytes, 16 << 10);
        bytes[0] = 0;
    };
    run_block(1, body, (32 << 10) + wrong);
}

REFUSED(plain_write_past_shared_memory, "went past the end of a shared array") {
    run_block(32 + wrong, [](int thread) {
        STATIC_SHARED(float, values, 32);
        values[thread] = 0;
    });
}

REFUSED(store_before_shared_memory, "outside every shared array") {
    auto body = [=](int thread) {
        DYNAMIC_SHARED(float, values);
        ptx::store_shared(values + thread - wrong, 0.0f);
    };
    run_block(32, body, 128);
}

EXPOSED(shared_memory_is_poison_in_each_block) {
    int *started = to_device<int>({0});
    launch(2, 1, 0, nullptr, [=](int) {
        STATIC_SHARED(float, value, 1);
        if (!(*started)++ || !wrong)
            *value = 1;
        expect(*value == 1);
    });
    ok(cudaDeviceSynchronize());
}

EXPOSED(blocks_run_in_any_order) {
    int *last = to_device<int>({0});
    launch(wrong ? 8 : 1, 1, 0, nullptr, [=](int) { *last = blockIdx.x == gridDim.x - 1; });
    expect(to_host(last, 1)[0]);
}

EXPOSED(every_thread_of_every_block_runs_once) {
    constexpr int COUNT = 3 * 4 * 2 * 5 * 7 * 2;
    int *runs = to_device(std::vector<int>(COUNT));
    launch({3, 4, 2u - wrong}, {5, 7, 2}, 0, nullptr, [=](int) {
        __syncthreads();
        int block = (blockIdx.z * 4 + blockIdx.y) * 3 + blockIdx.x;
        runs[((block * 2 + threadIdx.z) * 7 + threadIdx.y) * 5 + threadIdx.x]++;
    });
    expect(to_host(runs, COUNT) == std::vector<int>(COUNT, 1));
}

EXPOSED(missing_barrier_before_a_read) {
    run_block(64, [=](int thread) {
        STATIC_SHARED(float, value, 1);
        if (thread == 0)
            *value = 1;
        wrong ? __syncwarp() : __syncthreads();
        expect(*value == 1);
    });
}

EXPOSED(missing_barrier_before_a_second_write) {
    run_block(64, [=](int thread) {
        STATIC_SHARED(int, values, 64);
        for (int round = 0; round < 2; round++) {
            values[thread] = round;
            __syncthreads();
            expect(values[thread ^ 32] == round);
            if (!wrong)
                __syncthreads();
        }
    });
}

EXPOSED(lanes_are_not_in_lockstep) {
    run_block(32, [=](int thread) {
        STATIC_SHARED(float, value, 1);
        if (thread == 0)
            *value = 1;
        if (!wrong)
            __syncwarp();
        expect(*value == 1);
    });
}

REFUSED(return_before_a_barrier, "32 threads wait at a barrier that 32 never reach") {
    run_block(64, [=](int thread) {
        if (thread < 32 || !wrong)
            __syncthreads();
    });
}

REFUSED(two_barriers, "diverged: others wait at the barrier") {
    run_block(64, [=](int thread) {
        if (wrong && thread < 32)
            return __syncthreads();
        __syncthreads();
    });
}

REFUSED(lane_outside_its_mask, "is not in its own mask 0000ffff") {
    run_block(16 + wrong, [](int) { __shfl_xor_sync(0xffff, 1.0f, 1); });
}

REFUSED(shuffle_that_some_lanes_skip, "waits for the lanes ffff0000 of its mask") {
    run_block(32, [=](int thread) {
        if (thread < 16)
            expect(__shfl_xor_sync(wrong ? ~0u : 0xffff, thread, 5) == (thread ^ 5));
        __syncthreads();
    });
}

REFUSED(lanes_at_different_instructions, "diverged: lane") {
    run_block(32, [=](int thread) { wrong &&thread == 7 ? __syncwarp() : (void)__shfl_xor_sync(~0u, 1, 1); });
}

EXPOSED(shuffle_from_a_lane_that_exited) {
    run_block(32, [=](int thread) {
        if (thread < 16)
            expect(__shfl_xor_sync(~0u, 1.0f, wrong ? 16 : 8) == 1);
    });
}

REFUSED(mma_by_half_a_warp, "with only the lanes 0000ffff alive") {
    run_block(wrong ? 16 : 32, [](int) {
        float sums[4] = {};
        ptx::mma_m16n8k8_fp16(sums, 0, 0, 0);
    });
}

REFUSED(mma_that_the_architecture_lacks, "mma.m16n8k16, which needs sm_80, on sm_75", "EMU_ARCH=75") {
    run_block(32, [=](int) {
        float sums[4] = {};
        wrong ? ptx::mma_m16n8k16_fp16(sums, {}, 0, 0) : ptx::mma_m16n8k8_fp16(sums, 0, 0, 0);
    });
}

REFUSED(misaligned_ldmatrix, "misaligned access of 16 bytes") {
    run_block(32, [=](int thread) {
        STATIC_SHARED(uint16_t, rows, 32 * 16);
        uint32_t matrices[4];
        ptx::ldmatrix_x4(matrices, rows + thread * (wrong ? 12 : 16));
    });
}

/* Two groups are in flight, and the second is read. */
EXPOSED(async_copy_read_before_its_wait) {
    float *values = to_device<float>({1, 2, 3, 4});
    run_block(1, [=](int) {
        STATIC_SHARED(float, tile, 8);
        tile[7] = 4;
        ptx::cp_async_16(tile, values, false);
        ptx::cp_async_commit();
        ptx::cp_async_16(tile + 4, values, true);
        ptx::cp_async_commit();
        wrong ? ptx::cp_async_wait<1>() : ptx::cp_async_wait<0>();
        expect(tile[7] == 4 && tile[3] == 0);
    });
}

EXPOSED(async_copy_never_committed) {
    float *values = to_device<float>({1, 2, 3, 4});
    run_block(1, [=](int) {
        STATIC_SHARED(float, tile, 4);
        ptx::cp_async_16(tile, values, true);
        if (!wrong)
            ptx::cp_async_commit();
        ptx::cp_async_commit();
        ptx::cp_async_wait<1>();
        expect(tile[3] == 4);
    });
}

/* For the counters: test_emulator.py holds what the programming guide says of each pattern. */
template <typename Value>
static __global__ void access_with_stride(const Value *values, int stride) {
    DYNAMIC_SHARED(Value, tile);
    ptx::store_shared(tile + threadIdx.x * stride, ptx::load_global<Value>(values + threadIdx.x * stride));
}

static __global__ void load_matrices_with_stride(int row_bytes) {
    DYNAMIC_SHARED(char, tile);
    uint32_t matrices[4];
    ptx::ldmatrix_x4(matrices, tile + threadIdx.x * row_bytes);
}

PROGRAM(access_patterns) {
    auto *floats = device_array<float>(2048);
    auto *vectors = device_array<float4>(64);
    ok(ptx::launch("dense", access_with_stride<float>, 1, 32, 8192, nullptr, floats, 1));
    ok(ptx::launch("broadcast", access_with_stride<float>, 1, 32, 8192, nullptr, floats, 0));
    ok(ptx::launch("every_other", access_with_stride<float>, 1, 32, 8192, nullptr, floats, 2));
    ok(ptx::launch("column", access_with_stride<float>, 1, 32, 8192, nullptr, floats, 32));
    ok(ptx::launch("padded_column", access_with_stride<float>, 1, 32, 8192, nullptr, floats, 33));
    ok(ptx::launch("dense_vectors", access_with_stride<float4>, 1, 32, 8192, nullptr, vectors, 1));
    ok(ptx::launch("every_other_vector", access_with_stride<float4>, 1, 32, 8192, nullptr, vectors, 2));
    ok(ptx::launch("matrices", load_matrices_with_stride, 1, 32, 8192, nullptr, 128));
    ok(ptx::launch("padded_matrices", load_matrices_with_stride, 1, 32, 8192, nullptr, 144));
    ok(cudaDeviceSynchronize());
}
