/* Device and pinned memory.
 *
 * Each GPU has an arena of addresses that is accessible only while that GPU's work runs, so a touch by the
 * host or by another GPU faults. The arena is a private mapping of a file of poison: new memory reads as NaN,
 * and costs nothing until it is written. Poison between the allocations serves as their guard zones. */
#include "machine.h"

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <sys/mman.h>
#include <unistd.h>

namespace emu {
namespace {

constexpr size_t ALIGNMENT = 256, GUARD_BYTES = 256, CHUNK_BYTES = 4 << 20;

Gpu *exposed = nullptr;

void require_success(bool succeeded, const char *call) {
    if (!succeeded)
        refuse("%s: %s", call, strerror(errno));
}

size_t round_up(size_t value, size_t step) {
    return (value + step - 1) / step * step;
}

size_t arena_bytes() {
    return round_up(2 * machine().memory_bytes + (64 << 20), CHUNK_BYTES);
}

struct PoisonChunk {
    int file;
    const char *bytes;
};

const PoisonChunk &poison_chunk() {
    static const PoisonChunk chunk = [] {
        int file = memfd_create("poison", MFD_CLOEXEC);
        require_success(file >= 0 && ftruncate(file, CHUNK_BYTES) == 0, "memfd_create");
        void *bytes = mmap(nullptr, CHUNK_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, file, 0);
        require_success(bytes != MAP_FAILED, "mmap");
        poison(bytes, CHUNK_BYTES);
        return PoisonChunk{file, static_cast<char *>(bytes)};
    }();
    return chunk;
}

void map_up_to(Gpu &gpu, const char *end) {
    for (; gpu.arena + gpu.mapped_bytes < end; gpu.mapped_bytes += CHUNK_BYTES)
        require_success(mmap(gpu.arena + gpu.mapped_bytes, CHUNK_BYTES, PROT_NONE,
                             MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE, poison_chunk().file, 0) != MAP_FAILED,
                        "mmap");
}

char *place(Gpu &gpu, size_t bytes) {
    if (!gpu.arena) {
        void *arena =
            mmap(nullptr, arena_bytes(), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        require_success(arena != MAP_FAILED, "mmap");
        gpu.arena = static_cast<char *>(arena);
    }
    size_t span = round_up(bytes, ALIGNMENT) + GUARD_BYTES;
    char *start = gpu.arena + GUARD_BYTES;
    for (auto [taken, taken_bytes] : gpu.allocations) {
        if (start + span <= taken)
            break;
        start = taken + round_up(taken_bytes, ALIGNMENT) + GUARD_BYTES;
    }
    if (start + span > gpu.arena + arena_bytes())
        return nullptr;
    map_up_to(gpu, start + span);
    return start;
}

/* Whole pages go back to the file's poison; only the two ends are written. */
void wipe(Gpu &gpu, char *start, size_t bytes) {
    size_t page = size_t(sysconf(_SC_PAGESIZE));
    size_t head = std::min(bytes, -reinterpret_cast<uintptr_t>(start) % page);
    size_t middle = (bytes - head) / page * page;
    expose(&gpu);
    poison(start, head);
    if (middle)
        require_success(madvise(start + head, middle, MADV_DONTNEED) == 0, "madvise");
    poison(start + head + middle, bytes - head - middle);
    expose(nullptr);
}

bool is_poison(const char *start, size_t bytes) {
    return memcmp(start, poison_chunk().bytes + reinterpret_cast<uintptr_t>(start) % 2, bytes) == 0;
}

/* Counts a request to the driver, and is false for the one that EMU_FAIL names. */
bool driver_grants(Call &call) {
    forbid_during_collective(call.name);
    Counts &counts = call.gpu().counts;
    counts.allocations_after_first_collective += counts.collectives > 0;
    return !machine().fails("alloc", call.gpu(), ++counts.allocations);
}

void finish_before_free(Call &call, Gpu &gpu) {
    forbid_during_collective(call.name);
    wait_until(call, [&] { return gpu.queued == 0; });
}

} // namespace

void poison(void *memory, size_t bytes) {
    auto *at = static_cast<unsigned char *>(memory), *end = at + bytes;
    typedef uint16_t Line __attribute__((vector_size(16), may_alias));
    for (; at < end && reinterpret_cast<uintptr_t>(at) % sizeof(Line); at++)
        *at = uint8_t(POISON >> reinterpret_cast<uintptr_t>(at) % 2 * 8);
    for (; at + sizeof(Line) <= end; at += sizeof(Line))
        *reinterpret_cast<Line *>(at) = Line{} + POISON;
    for (; at < end; at++)
        *at = uint8_t(POISON >> reinterpret_cast<uintptr_t>(at) % 2 * 8);
}

void expose(Gpu *gpu) {
    if (gpu == exposed)
        return;
    if (exposed)
        require_success(mprotect(exposed->arena, exposed->mapped_bytes, PROT_NONE) == 0, "mprotect");
    if (gpu)
        require_success(mprotect(gpu->arena, gpu->mapped_bytes, PROT_READ | PROT_WRITE) == 0, "mprotect");
    exposed = gpu;
}

void check_guards(const Gpu &gpu) {
    constexpr size_t HALF = GUARD_BYTES / 2;
    for (auto [start, bytes] : gpu.allocations)
        if (!is_poison(start + bytes, HALF) || !is_poison(start - HALF, HALF))
            refuse("%s on GPU %d wrote %s an allocation of %zu bytes", machine().running, gpu.index,
                   is_poison(start + bytes, HALF) ? "before the start of" : "past the end of", bytes);
}

Gpu *owner_of(const void *pointer) {
    for (Gpu &gpu : machine().gpus)
        if (gpu.arena && pointer >= gpu.arena && pointer < gpu.arena + arena_bytes())
            return &gpu;
    return nullptr;
}

bool lies_within(const std::map<char *, size_t> &blocks, const void *pointer, size_t bytes) {
    char *start = const_cast<char *>(static_cast<const char *>(pointer));
    auto block = blocks.upper_bound(start);
    if (block == blocks.begin())
        return false;
    --block;
    return bytes <= block->second && size_t(start - block->first) <= block->second - bytes;
}

void require_device_memory(const char *call, const Gpu &gpu, const void *pointer, size_t bytes) {
    if (lies_within(gpu.allocations, pointer, bytes))
        return;
    const Gpu *owner = owner_of(pointer);
    if (!owner)
        refuse("%s on GPU %d was given a pointer that is not device memory", call, gpu.index);
    if (owner != &gpu)
        refuse("%s on GPU %d was given memory of GPU %d", call, gpu.index, owner->index);
    refuse("%s on GPU %d was given %zu bytes that are not within one allocation", call, gpu.index, bytes);
}

} // namespace emu

using namespace emu;

cudaError_t cudaMalloc(void **memory, size_t bytes) {
    Call call{"cudaMalloc"};
    Gpu &gpu = call.gpu();
    if (!driver_grants(call) || bytes > machine().memory_bytes - gpu.used_bytes)
        return call.fail(cudaErrorMemoryAllocation);
    char *start = bytes ? place(gpu, bytes) : nullptr;
    if (bytes && !start)
        return call.fail(cudaErrorMemoryAllocation);
    if (start)
        gpu.allocations[start] = bytes;
    gpu.used_bytes += round_up(bytes, ALIGNMENT);
    gpu.counts.peak_bytes = std::max(gpu.counts.peak_bytes, gpu.used_bytes);
    *memory = start;
    return cudaSuccess;
}

cudaError_t cudaFree(void *memory) {
    Call call{"cudaFree"};
    if (!memory)
        return cudaSuccess;
    Gpu &gpu = call.gpu();
    if (const Gpu *owner = owner_of(memory))
        call.require_owner(*owner, "memory");
    finish_before_free(call, gpu);
    auto block = gpu.allocations.find(static_cast<char *>(memory));
    if (block == gpu.allocations.end())
        refuse("cudaFree: the pointer is not the start of a live allocation");
    wipe(gpu, block->first, block->second);
    gpu.used_bytes -= round_up(block->second, ALIGNMENT);
    gpu.allocations.erase(block);
    return cudaSuccess;
}

cudaError_t cudaHostAlloc(void **memory, size_t bytes, unsigned /*flags*/) {
    Call call{"cudaHostAlloc"};
    constexpr size_t MOST_PINNED_BYTES = size_t(16) << 30;
    if (!driver_grants(call) || bytes > MOST_PINNED_BYTES || posix_memalign(memory, ALIGNMENT, bytes) != 0)
        return call.fail(cudaErrorMemoryAllocation);
    poison(*memory, bytes);
    machine().pinned[static_cast<char *>(*memory)] = bytes;
    return cudaSuccess;
}

cudaError_t cudaMallocHost(void **memory, size_t bytes) {
    return cudaHostAlloc(memory, bytes, cudaHostAllocDefault);
}

cudaError_t cudaFreeHost(void *memory) {
    Call call{"cudaFreeHost"};
    if (!memory)
        return cudaSuccess;
    finish_before_free(call, call.gpu());
    if (machine().pinned.erase(static_cast<char *>(memory)) == 0)
        refuse("cudaFreeHost: the pointer is not the start of a live pinned allocation");
    free(memory);
    return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t *free_bytes, size_t *total_bytes) {
    Call call{"cudaMemGetInfo"};
    *total_bytes = machine().memory_bytes;
    *free_bytes = *total_bytes - call.gpu().used_bytes;
    return cudaSuccess;
}
