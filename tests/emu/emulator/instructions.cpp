/* The instructions that a warp runs together, from the PTX manual. Each is computed once, for all its lanes.
 */
#include "base/half.h"
#include "block.h"

namespace emu {
namespace {

template <typename Operands>
Operands &of_lane(void *const operands[WARP_SIZE], int lane) {
    return *static_cast<Operands *>(operands[lane]);
}

/* What comes from a lane that takes no part is undefined. */
void shuffle_xor(uint32_t lanes, void *const operands[WARP_SIZE]) {
    for (uint32_t left = lanes; left; left &= left - 1) {
        int lane = __builtin_ctz(left);
        auto &own = of_lane<ShuffleOperands>(operands, lane);
        int source = int((lane ^ own.offset) % WARP_SIZE);
        own.result =
            lanes >> source & 1 ? of_lane<ShuffleOperands>(operands, source).value : POISON * 0x10001u;
    }
}

void load_matrices(bool transposes, void *const operands[WARP_SIZE], Site site) {
    require_architecture(75, "ldmatrix", site);
    uint16_t matrices[4][8][8];
    for (int lane = 0; lane < WARP_SIZE; lane++) {
        const void *row = of_lane<LdmatrixOperands>(operands, lane).row;
        require_shared(row, 16, site);
        memcpy(matrices[lane / 8][lane % 8], row, 16);
    }
    if (counts_accesses)
        count_matrix_load(operands);
    for (int lane = 0; lane < WARP_SIZE; lane++) {
        int group = lane / 4, pair = lane % 4 * 2;
        uint32_t *registers = of_lane<LdmatrixOperands>(operands, lane).matrices;
        for (const auto &matrix : matrices)
            *registers++ = transposes ? matrix[pair][group] | uint32_t(matrix[pair + 1][group]) << 16
                                      : matrix[group][pair] | uint32_t(matrix[group][pair + 1]) << 16;
    }
}

template <int Depth, float (*Widen)(uint16_t)>
void multiply(void *const operands[WARP_SIZE]) {
    typedef float Row __attribute__((vector_size(8 * sizeof(float))));
    float a[16][Depth];
    Row b[Depth], sums[16];
    for (int lane = 0; lane < WARP_SIZE; lane++) {
        const auto &own = of_lane<MmaOperands>(operands, lane);
        int group = lane / 4, pair = lane % 4 * 2;
#pragma GCC unroll 8
        for (int i = 0; i < Depth / 2; i++)
            a[group + 8 * (i / 2 % 2)][pair + i % 2 + 8 * (i / 4)] =
                Widen(uint16_t(own.a[i / 2] >> i % 2 * 16));
#pragma GCC unroll 4
        for (int i = 0; i < Depth / 4; i++)
            b[pair + i % 2 + 8 * (i / 2)][group] = Widen(uint16_t(own.b[i / 2] >> i % 2 * 16));
    }
    for (int row = 0; row < 16; row++) {
        Row sum = {};
#pragma GCC unroll 16
        for (int k = 0; k < Depth; k++)
            sum += a[row][k] * b[k];
        sums[row] = sum;
    }
    for (int lane = 0; lane < WARP_SIZE; lane++)
#pragma GCC unroll 4
        for (int i = 0; i < 4; i++)
            of_lane<MmaOperands>(operands, lane).sums[i] +=
                sums[lane / 4 + 8 * (i / 2)][lane % 4 * 2 + i % 2];
    running_grid->counts->flops += 2 * 16 * 8 * Depth;
}

} // namespace

void execute(Instruction instruction, uint32_t lanes, void *const operands[WARP_SIZE], Site site) {
    switch (instruction) {
    case Instruction::SYNCWARP:
        return;
    case Instruction::SHUFFLE_XOR:
        return shuffle_xor(lanes, operands);
    case Instruction::LDMATRIX:
    case Instruction::LDMATRIX_TRANS:
        return load_matrices(instruction == Instruction::LDMATRIX_TRANS, operands, site);
    case Instruction::MMA_K8_FP16:
        require_architecture(75, "mma.m16n8k8", site);
        return multiply<8, float_from_fp16>(operands);
    case Instruction::MMA_K16_FP16:
        require_architecture(80, "mma.m16n8k16", site);
        return multiply<16, float_from_fp16>(operands);
    case Instruction::MMA_K16_BF16:
        require_architecture(80, "mma.m16n8k16", site);
        return multiply<16, float_from_bf16>(operands);
    }
}

} // namespace emu
