/* What a kernel, compiled by the host's compiler, may ask of the emulator. */
#pragma once

#include <cuda_runtime_api.h>
#include <stddef.h>
#include <stdint.h>

/* One CUDA thread runs at a time in the whole process, so these are plain variables. */
extern uint3 threadIdx, blockIdx;
extern dim3 blockDim, gridDim;

namespace emu {

/* As a default argument, the caller's place in the source. */
struct Site {
    const char *file;
    int line;
    static constexpr Site here(const char *file = __builtin_FILE(), int line = __builtin_LINE()) {
        return {file, line};
    }
};

/* A kernel bound to a copy of its arguments. */
struct Invocation {
    virtual void operator()() const = 0;
    virtual ~Invocation() = default;
};

struct LaunchShape {
    dim3 grid, block;
    size_t shared_bytes;
};

/* Takes over `invocation`. */
cudaError_t launch(const char *name, const void *kernel, LaunchShape shape, cudaStream_t stream,
                   Invocation *invocation);
cudaError_t allow_shared_bytes(const void *kernel, int bytes);
int architecture();

void *static_shared(const void *declaration, size_t bytes);
void *dynamic_shared();
void check_global(const void *address, size_t bytes, Site site);
void check_shared(const void *address, size_t bytes, Site site);

void synchronize_block(Site site);

/* Instructions at which the lanes of a warp meet. Each lane brings its operands. */
enum class Instruction : uint8_t {
    SYNCWARP,
    SHUFFLE_XOR,
    LDMATRIX,
    LDMATRIX_TRANS,
    MMA_K8_FP16,
    MMA_K16_FP16,
    MMA_K16_BF16
};

struct ShuffleOperands {
    uint32_t value, offset, result;
};

struct LdmatrixOperands {
    const void *row;
    uint32_t matrices[4];
};

struct MmaOperands {
    float sums[4];
    uint32_t a[4], b[2];
};

void meet(Instruction instruction, uint32_t mask, void *operands, Site site);

void copy_async(void *to, const void *from, bool real, Site site);
void commit_copies(Site site);
void wait_for_copies(int pending_groups, Site site);

} // namespace emu
