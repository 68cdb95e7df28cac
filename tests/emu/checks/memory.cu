/* Device memory, and who may touch it. */
#include "checks.cuh"

#include <string>

EXPOSED(new_memory_is_poison) {
    float *values = device_array<float>(3 << 20);
    if (!wrong)
        ok(cudaMemset(values + (2 << 20), 0, 4));
    expect(!isnan(to_host(values + (2 << 20), 1)[0]));
}

EXPOSED(freed_memory_is_poison_again) {
    constexpr size_t COUNT = 100001;
    ok(cudaFree(to_device(std::vector<float>(COUNT))));
    float *values = wrong ? device_array<float>(COUNT) : to_device(std::vector<float>(COUNT));
    std::vector<float> seen = to_host(values, COUNT);
    expect(!isnan(seen[0]) || !isnan(seen[COUNT / 2]) || !isnan(seen.back()));
}

/* A large fill changes mappings, not bytes. */
EXPOSED(fill_covers_exactly_its_range) {
    constexpr size_t COUNT = 5 << 20;
    char *bytes = device_array<char>(COUNT);
    ok(cudaMemset(bytes, 1, COUNT));
    ok(cudaMemset(bytes + 3, 2, COUNT - 6 - wrong));
    std::string expected = "\1\1\1" + std::string(COUNT - 6, 2) + "\1\1\1";
    expect(memcmp(to_host(bytes, COUNT).data(), expected.data(), COUNT) == 0);
}

REFUSED(host_reads_device_memory, "the host touched memory of GPU 0") {
    float *values = to_device<float>({1});
    expect((wrong ? *static_cast<volatile float *>(values) : to_host(values, 1)[0]) == 1);
}

REFUSED(plain_write_past_the_end, "wrote past the end of an allocation of 40 bytes") {
    float *values = device_array<float>(10);
    run_block(10 + wrong, [=](int thread) { values[thread] = 0; });
}

REFUSED(plain_write_before_the_start, "wrote before the start") {
    float *values = device_array<float>(10);
    run_block(10, [=](int thread) { values[thread - wrong] = 0; });
}

REFUSED(load_past_the_end, "thread 10 of block (0, 0, 0) made an access of 4 bytes outside every") {
    float *values = device_array<float>(10);
    run_block(10 + wrong, [=](int thread) { ptx::load_global<float>(values + thread); });
}

REFUSED(misaligned_load, "misaligned access of 16 bytes") {
    float *values = device_array<float>(16);
    run_block(1, [=](int) { ptx::load_global<uint4>(values + (wrong ? 2 : 4)); });
}

REFUSED(kernel_loads_host_memory, "what is not device memory") {
    float on_host = 0, *value = wrong ? &on_host : device_array<float>(1);
    run_block(1, [=](int) { ptx::load_global<float>(value); });
}

REFUSED(kernel_follows_a_wild_index, "illegal address") {
    int *index = wrong ? device_array<int>(1) : to_device<int>({0});
    run_block(1, [=](int) { index[*index] = 1; });
}

REFUSED(kernel_writes_to_another_gpu, "touched memory of GPU 0") {
    float *value = device_array<float>(1);
    ok(cudaSetDevice(wrong));
    run_block(1, [=](int) { *value = 0; });
}

REFUSED(fill_of_another_gpu, "on GPU 1 was given memory of GPU 0") {
    float *value = device_array<float>(1);
    ok(cudaSetDevice(wrong));
    ok(cudaMemset(value, 0, 4));
}

REFUSED(copy_past_the_end, "not within one allocation") {
    to_host(device_array<float>(4), 4 + wrong);
}

REFUSED(copy_in_the_wrong_direction, "device memory was given as the host's side") {
    ok(cudaMemcpy(device_array<char>(1), wrong ? device_array<char>(1) : "", 1, cudaMemcpyHostToDevice));
}

REFUSED(copy_past_pinned_memory, "past the end of the pinned allocation") {
    ok(cudaMemcpy(pinned_array<char>(4), device_array<char>(8), 4 + wrong, cudaMemcpyDeviceToHost));
}

REFUSED(double_free, "not the start of a live allocation") {
    float *value = device_array<float>(1);
    for (int times = 0; times <= wrong; times++)
        ok(cudaFree(value));
}

EXPOSED(memory_runs_out, "EMU_MEMORY=2") {
    void *memory = device_array<char>(1 << 20);
    expect(cudaMalloc(&memory, (1 << 20) + wrong) == cudaSuccess);
}
