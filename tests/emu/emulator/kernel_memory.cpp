/* Memory as a kernel sees it: shared arrays, checked accesses and asynchronous copies.
 *
 * Each shared array ends where an inaccessible page begins, so even an unchecked access past it faults. */
#include "block.h"

#include <cstring>
#include <sys/mman.h>

namespace emu {
namespace {

constexpr size_t SLOT_BYTES = 256 << 10, SLOT_STRIDE = 2 * SLOT_BYTES, SLOT_COUNT = 32, SHARED_ALIGNMENT = 16;

struct Range {
    const char *start, *end;
    bool holds(const void *address, size_t bytes) const {
        return address >= start && static_cast<const char *>(address) + bytes <= end;
    }
};

struct SharedArray {
    const void *declaration; /* null for the dynamic one, which is the first */
    char *start;
    size_t bytes;
};

struct AsyncCopy {
    void *to;
    const void *from; /* null for zeros */
    int group;
};

struct CopyQueue {
    std::vector<AsyncCopy> pending;
    int committed_groups = 0;
};

char *shared_arena = nullptr;
SharedArray arrays[SLOT_COUNT];
size_t array_count = 0, shared_bytes = 0;
Range recent_allocations[64];
CopyQueue *const copy_queues = new CopyQueue[MAX_BLOCK_THREADS];
bool block_has_copied = false;

void map_shared_arena() {
    void *arena = mmap(nullptr, SLOT_COUNT * SLOT_STRIDE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (arena == MAP_FAILED)
        refuse("no room for shared memory");
    shared_arena = static_cast<char *>(arena);
    for (size_t slot = 0; slot < SLOT_COUNT; slot++)
        if (mprotect(shared_arena + slot * SLOT_STRIDE, SLOT_BYTES, PROT_READ | PROT_WRITE) != 0)
            refuse("no room for shared memory");
}

char *add_array(const void *declaration, size_t bytes) {
    size_t rounded = (bytes + SHARED_ALIGNMENT - 1) / SHARED_ALIGNMENT * SHARED_ALIGNMENT;
    shared_bytes += rounded;
    if (shared_bytes > running_grid->shared_limit)
        refuse("%s: its static and dynamic shared memory come to %zu bytes, over the limit of %zu",
               running_grid->name, shared_bytes, running_grid->shared_limit);
    if (array_count == SLOT_COUNT)
        refuse("%s: more than %zu shared arrays are not emulated", running_grid->name, SLOT_COUNT - 1);
    char *start = shared_arena + array_count * SLOT_STRIDE + SLOT_BYTES - rounded;
    arrays[array_count++] = {declaration, start, bytes};
    size_t margin = std::min<size_t>(256, SLOT_BYTES - rounded); /* for a read just before the array */
    poison(start - margin, margin + rounded);
    return start;
}

inline void require_aligned(const void *address, size_t bytes, Site site) {
    if (reinterpret_cast<uintptr_t>(address) & (bytes - 1))
        refuse_thread(site, "made a misaligned access of %zu bytes", bytes);
}

Range find_allocation(const void *address, size_t bytes, Site site) {
    const Gpu *gpu = running_grid->gpu, *owner = owner_of(address);
    if (!owner)
        refuse_thread(site, "made a global access to what is not device memory");
    if (owner != gpu)
        refuse_thread(site, "touched memory of GPU %d", owner->index);
    if (!lies_within(gpu->allocations, address, bytes))
        refuse_thread(site, "made an access of %zu bytes outside every allocation", bytes);
    auto block = --gpu->allocations.upper_bound(const_cast<char *>(static_cast<const char *>(address)));
    return {block->first, block->first + block->second};
}

} // namespace

void begin_kernel_memory() {
    if (!shared_arena)
        map_shared_arena();
    array_count = shared_bytes = 0;
    add_array(nullptr, running_grid->shape.shared_bytes);
    std::fill(std::begin(recent_allocations), std::end(recent_allocations), Range{});
}

void begin_block_memory() {
    for (size_t i = 0; i < array_count; i++)
        poison(arrays[i].start, arrays[i].bytes);
    for (int thread = 0; block_has_copied && thread < MAX_BLOCK_THREADS; thread++)
        copy_queues[thread].pending.clear();
    block_has_copied = false;
}

void *static_shared(const void *declaration, size_t bytes) {
    for (size_t i = 1; i < array_count; i++)
        if (arrays[i].declaration == declaration)
            return arrays[i].start;
    char *start = add_array(declaration, bytes);
    if (shared_bytes - running_grid->shape.shared_bytes >= DEFAULT_SHARED_BYTES + SHARED_ALIGNMENT)
        refuse("%s: static shared memory is limited to 48 KiB", running_grid->name);
    return start;
}

void *dynamic_shared() {
    return arrays[0].start;
}

bool is_in_shared_arena(const void *address) {
    return Range{shared_arena, shared_arena + SLOT_COUNT * SLOT_STRIDE}.holds(address, 1);
}

void require_shared(const void *address, size_t bytes, Site site) {
    require_aligned(address, bytes, site);
    size_t slot =
        (reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(shared_arena)) / SLOT_STRIDE;
    if (slot >= array_count ||
        !Range{arrays[slot].start, arrays[slot].start + arrays[slot].bytes}.holds(address, bytes))
        refuse_thread(site, "made a shared access outside every shared array");
}

__attribute__((flatten)) void check_shared(const void *address, size_t bytes, Site site) {
    require_shared(address, bytes, site);
    if (counts_accesses)
        record_access(Space::SHARED, __builtin_return_address(0), address, bytes);
}

void check_global(const void *address, size_t bytes, Site site) {
    require_aligned(address, bytes, site);
    Range &recent = recent_allocations[reinterpret_cast<uintptr_t>(__builtin_return_address(0)) % 61];
    if (!recent.holds(address, bytes))
        recent = find_allocation(address, bytes, site);
    if (counts_accesses)
        record_access(Space::GLOBAL, __builtin_return_address(0), address, bytes);
}

/* The bytes may land at any moment up to the wait, so until then neither the old nor the new are there. */
void copy_async(void *to, const void *from, bool real, Site site) {
    require_architecture(80, "cp.async", site);
    poison(to, 16);
    CopyQueue &queue = copy_queues[running_thread];
    queue.pending.push_back({to, real ? from : nullptr, queue.committed_groups});
    block_has_copied = true;
}

void commit_copies(Site site) {
    require_architecture(80, "cp.async", site);
    CopyQueue &queue = copy_queues[running_thread];
    queue.committed_groups = queue.pending.empty() ? 0 : queue.committed_groups + 1;
}

void wait_for_copies(int pending_groups, Site site) {
    require_architecture(80, "cp.async", site);
    CopyQueue &queue = copy_queues[running_thread];
    auto copy = queue.pending.begin();
    for (; copy != queue.pending.end() && copy->group < queue.committed_groups - pending_groups; ++copy)
        copy->from ? memcpy(copy->to, copy->from, 16) : memset(copy->to, 0, 16);
    queue.pending.erase(queue.pending.begin(), copy);
}

} // namespace emu
