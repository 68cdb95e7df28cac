/* Checks a launch against the architecture's limits and queues it; spoils a result when EMU_FAIL says so. */
#include "block.h"

#include <cstring>

namespace emu {
namespace {

const void *broken_kernel = nullptr;

size_t most_shared_bytes() {
    return size_t(machine().architecture.shared_kib_per_block) << 10;
}

/* Loading code waits for the device, and by default happens at a kernel's first use. */
void load_kernel(Gpu &gpu, const void *kernel, const std::string &name) {
    if (gpu.loaded_kernels.insert(kernel).second && !machine().loads_eagerly)
        forbid_during_collective("the first use of " + name);
}

/* By number, one launch goes wrong. By name, the first kernel that matches goes wrong every time. */
bool goes_wrong(const Gpu &gpu, const void *kernel, const std::string &name) {
    const Fault &fault = machine().fault;
    if (fault.kernel.empty() || fault.gpu != gpu.index)
        return machine().fails("wrong", gpu, gpu.counts.launches);
    if (!broken_kernel && name.find(fault.kernel) != name.npos)
        broken_kernel = kernel;
    return kernel == broken_kernel;
}

/* Flips the top bit of each 16 bits that `run` changes, which negates floats of every format. */
void run_and_spoil(const Gpu &gpu, const std::function<void()> &run) {
    std::vector<std::string> before;
    for (auto [start, bytes] : gpu.allocations)
        before.emplace_back(start, bytes);
    run();
    auto earlier = before.begin();
    for (auto [start, bytes] : gpu.allocations) {
        const char *old = earlier++->data();
        if (memcmp(start, old, bytes) == 0)
            continue;
        for (size_t at = 0; at + 1 < bytes; at += 2) {
            bool is_poison = (uint8_t(start[at]) | uint8_t(start[at + 1]) << 8) == POISON;
            if (!is_poison && (start[at] != old[at] || start[at + 1] != old[at + 1]))
                start[at + 1] ^= char(0x80);
        }
    }
}

void check_shape(const char *name, const LaunchShape &shape, size_t dynamic_limit) {
    dim3 grid = shape.grid, block = shape.block;
    uint64_t threads = uint64_t(block.x) * block.y * block.z;
    if (threads == 0 || threads > MAX_BLOCK_THREADS || block.x > 1024 || block.y > 1024 || block.z > 64)
        refuse("%s: a block of (%u, %u, %u) threads is outside the limits", name, block.x, block.y, block.z);
    if (!grid.x || !grid.y || !grid.z || grid.x > INT32_MAX || grid.y > 65535 || grid.z > 65535)
        refuse("%s: a grid of (%u, %u, %u) blocks is outside the limits", name, grid.x, grid.y, grid.z);
    if (shape.shared_bytes > dynamic_limit)
        refuse("%s: %zu bytes of dynamic shared memory, but %zu are allowed on this device", name,
               shape.shared_bytes, dynamic_limit);
}

} // namespace

int architecture() {
    static const int number = machine().architecture.number;
    return number;
}

void enqueue_kernel(Call &call, Stream &stream, const void *kernel, const std::string &name,
                    std::function<void()> run) {
    Gpu &gpu = *stream.gpu;
    load_kernel(gpu, kernel, name);
    gpu.counts.launches++;
    gpu.counts.kernels[name].launches++;
    if (goes_wrong(gpu, kernel, name))
        run = [&gpu, run] { run_and_spoil(gpu, run); };
    enqueue(call, stream, {std::move(run), nullptr, name});
}

cudaError_t launch(const char *name, const void *kernel, LaunchShape shape, cudaStream_t handle,
                   Invocation *invocation) {
    Call call{name};
    Stream &stream = call.stream(handle);
    Gpu &gpu = call.gpu();
    auto allowed = gpu.dynamic_shared_limits.find(kernel);
    bool opted_in = allowed != gpu.dynamic_shared_limits.end();
    check_shape(name, shape, opted_in ? allowed->second : DEFAULT_SHARED_BYTES);

    KernelCounts &counts = gpu.counts.kernels[name];
    uint64_t blocks = uint64_t(shape.grid.x) * shape.grid.y * shape.grid.z;
    counts.blocks += blocks;
    counts.threads += blocks * shape.block.x * shape.block.y * shape.block.z;
    size_t shared_limit = opted_in ? most_shared_bytes() : DEFAULT_SHARED_BYTES;
    Grid grid = {name, &gpu, shape, shared_limit, std::shared_ptr<const Invocation>(invocation), &counts};
    enqueue_kernel(call, stream, kernel, name, [grid] { run_grid(grid); });
    return cudaSuccess;
}

cudaError_t allow_shared_bytes(const void *kernel, int bytes) {
    Call call{"cudaFuncSetAttribute"};
    if (bytes < 0 || size_t(bytes) > most_shared_bytes())
        refuse("cudaFuncSetAttribute: %d bytes of shared memory, but sm_%d has %zu for a block", bytes,
               architecture(), most_shared_bytes());
    load_kernel(call.gpu(), kernel, "a kernel, by cudaFuncSetAttribute,");
    call.gpu().dynamic_shared_limits[kernel] = size_t(bytes);
    return cudaSuccess;
}

} // namespace emu
