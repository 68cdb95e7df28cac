"""The faults that plant_faults.py plants: what each is, the one change that makes it, and the test that must fail."""

from typing import NamedTuple


class Fault(NamedTuple):
    description: str
    path: str
    right: str  # occurs once in the file; any white space matches any other
    wrong: str
    test: str


def kernel(operation, precision="bf16"):
    return f"tests/cuda/test_kernels.py::test_matches_its_twin_on_sm_90[{operation}-{precision}]"


def seeds(precision):
    return f"tests/emu/test_seeds.py::test_every_seed_gives_the_same_bytes[{precision}]"


REPLICAS = "tests/program/test_replicas.py::"
THREE_GPUS = REPLICAS + "test_emulated_gpus_match_the_cpu_in_fp32[3]"
WRAPPERS = "tests/emu/test_against_cute.py::test_wrappers_compile_to_what_cutes_do"

FAULTS = [
    Fault(
        "Barrier removed before a column sum",
        "cu/parts/sums.cu",
        "total); __syncthreads();",
        "total);",
        kernel("activate"),
    ),
    Fault(
        "Barrier removed before a tile is loaded again",
        "cu/attention/plain_attention.cu",
        "output.add(weights, values, place.length - first, exchange); __syncthreads();",
        "output.add(weights, values, place.length - first, exchange);",
        kernel("plain_attention", "fp32"),
    ),
    Fault(
        "`__syncwarp` removed before staged rows are read",
        "cu/attention/tensor_fragments.cuh",
        "__syncwarp();",
        "",
        kernel("attention"),
    ),
    Fault(
        "`cp.async` waits for one group too few",
        "cu/attention/tensor_tiles.cuh",
        "cp_async_wait<0>",
        "cp_async_wait<1>",
        kernel("attention"),
    ),
    Fault(
        "Threads without a row skip a barrier",
        "cu/residual_norm.cu",
        "block_has_rows(row, batch.rows); row += row_stride()) { bool real",
        "row < batch.tokens; row += row_stride()) { bool real",
        kernel("residual_norm"),
    ),
    Fault(
        "Two registers of an A fragment swapped",
        "cu/attention/tensor_fragments.cuh",
        "pack_pair<T>(left[2], left[3]), pack_pair<T>(right[0], right[1]),",
        "pack_pair<T>(right[0], right[1]), pack_pair<T>(left[2], left[3]),",
        kernel("attention"),
    ),
    Fault(
        "`.trans` missing from the real `ldmatrix` wrapper",
        "cu/ptx.cuh",
        "x4.trans.shared",
        "x4.shared",
        WRAPPERS,
    ),
    Fault(
        "B operands swapped in the real `mma` wrapper",
        "cu/ptx.cuh",
        'bf16.bf16.f32 " "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}',
        'bf16.bf16.f32 " "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%9, %8}',
        WRAPPERS,
    ),
    Fault(
        "Attention's mask off by one",
        "cu/attention/tensor_attention.cu",
        "weights.fill_past(stream.real_rows() - step,",
        "weights.fill_past(stream.real_rows() - step + 1,",
        kernel("attention"),
    ),
    Fault(
        "A position's sum takes the next window's first row",
        "cu/embed.cu",
        "row < offsets[window + 1]",
        "row <= offsets[window + 1]",
        kernel("embed"),
    ),
    Fault(
        "AdamW writes one vector past its segment",
        "cu/adamw.cu",
        "i < segment.count;",
        "i <= segment.count;",
        kernel("adamw"),
    ),
    Fault(
        "16-byte loads on rows that are not aligned",
        "cu/adamw.cu",
        "words->width % 4 == 0",
        "words->width % 1 == 0",
        kernel("adamw_words"),
    ),
    Fault(
        "Padding rows not cleared",
        "cu/span_loss.cu",
        "dim3(batch->windows + 1)",
        "dim3(batch->windows)",
        kernel("span_loss"),
    ),
    Fault(
        "Shared array too small",
        "cu/activate.cu",
        "staging, ColumnSums::SHARED_FLOATS)",
        "staging, ColumnSums::SHARED_FLOATS / 4)",
        kernel("activate"),
    ),
    Fault(
        "Tensor-core attention chosen on sm_70",
        "cu/attention/choice.cu",
        "? 80 : 75",
        "? 80 : 70",
        "tests/cuda/test_kernels.py::test_every_operation_runs_on_other_architectures[70-fp16-False]",
    ),
    Fault(
        "Transpose forgotten in a weight gradient",
        "cu/linear.cu",
        "product.transposes_b = true;",
        "",
        kernel("linear"),
    ),
    Fault(
        "No unfused product when the heuristic finds nothing",
        "cu/linear.cu",
        "if (can_fuse_bias(device, product))",
        "if (true)",
        kernel("linear"),
    ),
    Fault(
        "Heuristic not told a pointer's alignment",
        "cu/runtime/products.cu",
        "MIN_ALIGNMENT_A_BYTES, problem.alignments[0])",
        "MIN_ALIGNMENT_A_BYTES, 256u)",
        "tests/emu/test_alignment.py::test_weights_may_start_between_multiples_of_256_bytes",
    ),
    Fault(
        "`cudaSetDevice` missing",
        "cu/runtime/device.cu",
        'succeeded(device, cudaSetDevice(device->index), "starting CUDA") &&',
        "",
        THREE_GPUS,
    ),
    Fault(
        "One rank skips a collective",
        "cu/runtime/group.cu",
        'with_communicator(device, "all-reduce",',
        'if (device->index != 1 || count != TOTAL_COUNT) with_communicator(device, "all-reduce",',
        THREE_GPUS,
    ),
    Fault(
        "Kernels load lazily, during collectives",
        "cu/backend.cu",
        '"EAGER"',
        '"LAZY"',
        THREE_GPUS,
    ),
    Fault(
        "NVLS left on",
        "cu/backend.cu",
        '"NCCL_NVLS_ENABLE", "0"',
        '"NCCL_NVLS_ENABLE", "1"',
        seeds("fp32"),
    ),
    Fault(
        "A pass does not wait for its batch's upload",
        "src/train/replica.c",
        "backend->wait(member->device, STREAM_COMPUTE, inbox->arrived);",
        "",
        seeds("bf16"),
    ),
    Fault(
        "A pinned batch buffer is reused too early",
        "src/train/replica.c",
        "if (!await_inbox(replica, inbox)) return NULL;",
        "",
        "tests/emu/test_seeds.py::test_a_step_may_have_more_passes_than_there_are_batch_buffers",
    ),
    Fault(
        "A bucket is reduced before backward has finished it",
        "src/train/optimizer.c",
        "hand_to_collectives(optimizer); if (!optimizer->wire)",
        "if (!optimizer->wire)",
        seeds("fp32"),
    ),
    Fault(
        "The update does not wait for the all-reduce",
        "src/train/optimizer.c",
        "return false; hand_to_compute(optimizer);",
        "return false;",
        seeds("fp32"),
    ),
    Fault(
        "Weights are gathered before AdamW has written them",
        "src/train/optimizer.c",
        "hand_to_collectives(optimizer); for (int bucket",
        "for (int bucket",
        seeds("bf16"),
    ),
    Fault(
        "Forward does not wait for gathered weights",
        "src/train/objective.c",
        "if (work->place->first)",
        "if (!work)",
        seeds("bf16"),
    ),
    Fault(
        "Gradients are narrowed on the wrong stream",
        "src/train/optimizer.c",
        "STREAM_COLLECTIVE, wire, PRECISION_BF16",
        "STREAM_COMPUTE, wire, PRECISION_BF16",
        seeds("bf16"),
    ),
    Fault(
        "Logits are decoded before they arrive",
        "src/train/evaluate.c",
        'if (!member_wait(member, flight->inbox->used, member->step, "a pass through the model")) return false;',
        "",
        seeds("bf16"),
    ),
    Fault(
        "Every rank skips a layer's all-gather",
        "src/train/optimizer.c",
        "bucket >= 0; bucket--",
        "bucket > 0; bucket--",
        THREE_GPUS,
    ),
    Fault(
        "A replica without windows sends stale gradients",
        "src/train/optimizer.c",
        "if (!has_passes) zero(",
        "if (false) zero(",
        REPLICAS + "test_replicas_train_as_one_does[8]",
    ),
    Fault(
        "The pool's size classes round down",
        "src/device/pool.c",
        "last / step + 1, step",
        "last / step, step",
        "tests/unit/device/test_pool.c",
    ),
    Fault(
        "The CPU's sum leaves out the last replica",
        "src/device/cpu/group.c",
        "for (int other = 1; other < group->count; other++)",
        "for (int other = 1; other < group->count - 1; other++)",
        REPLICAS + "test_replicas_train_as_one_does[3]",
    ),
]
