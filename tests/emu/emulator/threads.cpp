/* Runs a kernel's threads, one at a time, in the order least kind to it.
 *
 * Blocks run in a seeded order. Within a block, each warp runs ahead to its next barrier before another gets
 * a turn, and each lane runs ahead to its next meeting. A thread takes a fiber only when it first has to
 * wait, so a kernel without meetings never switches stacks. */
#include "block.h"
#include "fiber.h"

#include <cstdarg>
#include <cstdio>
#include <cstring>
#include <numeric>

uint3 threadIdx, blockIdx;
dim3 blockDim, gridDim;

namespace emu {

const Grid *running_grid = nullptr;
int running_thread = 0;

namespace {

struct Thread {
    uint3 index;
    Fiber *fiber; /* null until it starts */
    Instruction instruction;
    uint32_t mask;
    Site site;
};

/* The block in hand. Lane masks are of the running warp. */
struct Block {
    Thread threads[MAX_BLOCK_THREADS];
    int thread_count, warp_count;
    int warp_order[MAX_BLOCK_THREADS / WARP_SIZE], turn;
    int first_thread; /* of the running warp */
    uint32_t live, ready, meeting;
    uint32_t lane_rotation;
    bool lanes_descend;
    void *operands[WARP_SIZE];
    int at_barrier, exited;
    Site barrier;
} block;

struct BlockOrder {
    uint64_t count, started, next, stride;
} block_order;

Random random;
Fiber host, *running_fiber = &host;
std::deque<Fiber> &fibers = *new std::deque<Fiber>;
Fiber *idle_fibers[MAX_BLOCK_THREADS + 1];
size_t idle_count = 0;

bool same_site(Site a, Site b) {
    return a.line == b.line && (a.file == b.file || strcmp(a.file, b.file) == 0);
}

uint3 unflatten(uint64_t number, dim3 size) {
    return {uint32_t(number % size.x), uint32_t(number / size.x % size.y),
            uint32_t(number / size.x / size.y)};
}

void draw_lane_order() {
    uint32_t bits = random.next();
    block.lane_rotation = bits % WARP_SIZE;
    block.lanes_descend = bits >> 31;
}

void draw_warp_order() {
    for (int warp = 0; warp < block.warp_count; warp++) {
        int other = int(random.below(warp + 1));
        block.warp_order[warp] = block.warp_order[other];
        block.warp_order[other] = warp;
    }
    block.turn = 0;
    block.at_barrier = 0;
}

void begin_block() {
    blockIdx = unflatten(block_order.next, gridDim);
    block_order.next = (block_order.next + block_order.stride) % block_order.count;
    block_order.started++;
    block.exited = 0;
    draw_warp_order();
    begin_block_memory();
}

void begin_warp() {
    block.first_thread = block.warp_order[block.turn++] * WARP_SIZE;
    int lanes = std::min(WARP_SIZE, block.thread_count - block.first_thread);
    block.live = block.ready = ~0u >> (WARP_SIZE - lanes);
    draw_lane_order();
}

/* Lanes may shuffle from different lines, but `.aligned` instructions need the whole warp at the same one. */
void complete_meeting(const Thread &last) {
    uint32_t lanes = last.mask & block.live;
    bool aligned = last.instruction >= Instruction::LDMATRIX;
    if (aligned && lanes != ~0u)
        refuse_thread(last.site, "ran a warp-wide instruction with only the lanes %08x alive", lanes);
    for (uint32_t left = lanes; left; left &= left - 1) {
        const Thread &other = block.threads[block.first_thread + __builtin_ctz(left)];
        if (other.instruction != last.instruction || (aligned && !same_site(other.site, last.site)))
            refuse_thread(last.site, "diverged: lane %d is at another instruction, at %s:%d",
                          __builtin_ctz(left), other.site.file, other.site.line);
        if (other.mask != last.mask)
            refuse_thread(last.site, "gave the mask %08x, but lane %d gave %08x", last.mask,
                          __builtin_ctz(left), other.mask);
    }
    if (counts_accesses)
        count_recorded_accesses();
    execute(last.instruction, lanes, block.operands, last.site);
    block.meeting &= ~lanes;
    block.ready |= lanes;
    draw_lane_order();
}

/* No lane can run. A meeting may still end, if the lanes that it waits for have exited since. */
void release_stuck_lanes() {
    for (uint32_t left = block.meeting; left; left &= left - 1) {
        running_thread = block.first_thread + __builtin_ctz(left);
        const Thread &thread = block.threads[running_thread];
        if (!(thread.mask & block.live & ~block.meeting))
            return complete_meeting(thread);
    }
    const Thread &thread = block.threads[running_thread];
    refuse_thread(thread.site, "waits for the lanes %08x of its mask, which never come",
                  thread.mask & block.live & ~block.meeting);
}

/* Is false at the end of the grid. */
bool find_ready_lanes() {
    if (block.meeting) {
        release_stuck_lanes();
        return true;
    }
    if (counts_accesses)
        count_recorded_accesses();
    if (block.turn == block.warp_count) {
        if (block.at_barrier && block.exited)
            refuse_thread(block.barrier,
                          "is in a block where %d threads wait at a barrier that %d never reach",
                          block.at_barrier, block.exited);
        if (block.at_barrier)
            draw_warp_order();
        else if (block_order.started < block_order.count)
            begin_block();
        else
            return false;
    }
    begin_warp();
    return true;
}

inline Thread *next_thread() {
    if (!block.ready && !find_ready_lanes())
        return nullptr;
    uint32_t turn = block.lane_rotation, turned = block.ready >> turn | block.ready << (-turn % WARP_SIZE);
    uint32_t lane =
        ((block.lanes_descend ? 31 - __builtin_clz(turned) : __builtin_ctz(turned)) + turn) % WARP_SIZE;
    block.ready &= ~(1u << lane);
    running_thread = block.first_thread + int(lane);
    threadIdx = block.threads[running_thread].index;
    return &block.threads[running_thread];
}

inline void switch_to(Fiber *next) {
    Fiber *previous = running_fiber;
    running_fiber = next;
    if (next != previous)
        previous->switch_to(*next);
}

[[noreturn]] void fiber_main(Fiber::Transfer transfer) {
    running_fiber->arrive(transfer);
    for (;;) {
        block.threads[running_thread].fiber = running_fiber;
        (*running_grid->invocation)();
        block.threads[running_thread].fiber = nullptr;
        block.live &= ~(1u << running_thread % WARP_SIZE);
        block.exited++;
        Thread *next = next_thread();
        if (!next || next->fiber) {
            idle_fibers[idle_count++] = running_fiber;
            switch_to(next ? next->fiber : &host);
        }
    }
}

Fiber *take_fiber() {
    return idle_count ? idle_fibers[--idle_count] : &fibers.emplace_back(fiber_main, fibers.size());
}

inline void yield() {
    Thread *next = next_thread();
    switch_to(next->fiber ? next->fiber : take_fiber());
}

} // namespace

void refuse_thread(Site site, const char *format, ...) {
    char text[512], place[256] = "";
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    if (site.file)
        snprintf(place, sizeof place, "%s:%d: ", site.file, site.line);
    refuse("%s%s on GPU %d: thread %d of block (%u, %u, %u) %s", place, running_grid->name,
           running_grid->gpu->index, running_thread, blockIdx.x, blockIdx.y, blockIdx.z, text);
}

void require_architecture(int least, const char *instruction, Site site) {
    if (architecture() < least)
        refuse_thread(site, "ran %s, which needs sm_%d, on sm_%d", instruction, least, architecture());
}

void meet(Instruction instruction, uint32_t mask, void *operands, Site site) {
    Thread &thread = block.threads[running_thread];
    int lane = running_thread % WARP_SIZE;
    if (!(mask >> lane & 1))
        refuse_thread(site, "is not in its own mask %08x", mask);
    thread.instruction = instruction;
    thread.mask = mask;
    thread.site = site;
    block.operands[lane] = operands;
    block.meeting |= 1u << lane;
    if (!(mask & block.live & ~block.meeting))
        complete_meeting(thread);
    yield();
}

void synchronize_block(Site site) {
    if (block.at_barrier++ == 0)
        block.barrier = site;
    else if (!same_site(site, block.barrier))
        refuse_thread(site, "diverged: others wait at the barrier at %s:%d", block.barrier.file,
                      block.barrier.line);
    yield();
}

void run_grid(const Grid &grid) {
    running_grid = &grid;
    counts_accesses = machine().counts_accesses;
    random = Random(machine().random.next());
    gridDim = grid.shape.grid;
    blockDim = grid.shape.block;
    block.thread_count = int(blockDim.x * blockDim.y * blockDim.z);
    block.warp_count = (block.thread_count + WARP_SIZE - 1) / WARP_SIZE;
    for (int thread = 0; thread < block.thread_count; thread++)
        block.threads[thread].index = unflatten(thread, blockDim);

    uint64_t count = uint64_t(gridDim.x) * gridDim.y * gridDim.z;
    block_order = {count, 0, random.next() % count, random.next() % count};
    while (std::gcd(block_order.stride, count) != 1)
        block_order.stride++;

    begin_kernel_memory();
    begin_block();
    yield();
    if (counts_accesses)
        count_distinct_bytes();
    running_grid = nullptr;
}

} // namespace emu
