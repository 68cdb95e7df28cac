/* Running one kernel: the parts of the emulator that see its threads. All are called with the machine held.
 */
#pragma once

#include "kernel.h"
#include "machine.h"

namespace emu {

constexpr int WARP_SIZE = 32, MAX_BLOCK_THREADS = 1024;

struct Grid {
    const char *name;
    Gpu *gpu;
    LaunchShape shape;
    size_t shared_limit; /* static and dynamic together */
    std::shared_ptr<const Invocation> invocation;
    KernelCounts *counts;
};

extern const Grid *running_grid; /* null between kernels */
extern int running_thread;       /* its number within the block */

/* threads.cpp */
void run_grid(const Grid &grid);
[[noreturn]] void refuse_thread(Site site, const char *format, ...) __attribute__((format(printf, 2, 3)));
void require_architecture(int least, const char *instruction, Site site);

/* instructions.cpp. Lanes outside `lanes` have no operands. */
void execute(Instruction instruction, uint32_t lanes, void *const operands[WARP_SIZE], Site site);

/* kernel_memory.cpp */
void begin_kernel_memory();
void begin_block_memory();
bool is_in_shared_arena(const void *address);
void require_shared(const void *address, size_t bytes, Site site);

/* accesses.cpp */
enum class Space { GLOBAL, SHARED };
extern bool counts_accesses;
void record_access(Space space, const void *instruction, const void *address, size_t bytes);
void count_recorded_accesses(); /* when a warp meets or stops */
void count_matrix_load(void *const operands[WARP_SIZE]);
void count_distinct_bytes(); /* when a kernel ends */

} // namespace emu
