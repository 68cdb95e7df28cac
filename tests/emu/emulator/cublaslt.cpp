/* cuBLASLt's descriptors, its heuristic, and the rules of its product.
 *
 * The heuristic picks the most demanding algorithm that the preference allows, and the product then holds the
 * caller to it: all of the workspace, the promised alignments, the least exact way to split k. */
#include "machine.h"
#include "product.h"

#include <cublasLt.h>

using namespace emu;

struct cublasLtContext {
    Gpu *gpu;
};

namespace {

struct Operation {
    static constexpr uint32_t MARK = 0x4f504552;
    uint32_t mark;
    cublasComputeType_t compute;
    int32_t transposes_a, transposes_b;
    uint32_t epilogue;
    int32_t bias_type;
    const void *bias;
};

struct Layout {
    static constexpr uint32_t MARK = 0x4c41594f;
    uint32_t mark;
    cudaDataType type;
    uint64_t rows, columns;
    int64_t stride;
};

struct Preference {
    static constexpr uint32_t MARK = 0x50524546;
    uint32_t mark, reductions;
    uint64_t workspace_bytes;
    uint32_t alignments[4];
};

struct Algorithm {
    static constexpr uint32_t MARK = 0x414c474f;
    uint32_t mark, reductions;
    uint64_t problem, workspace_bytes;
    uint32_t alignments[4];
};

std::set<cublasLtHandle_t> &handles = *new std::set<cublasLtHandle_t>;

template <typename Contents, typename Opaque>
Contents unpack(const char *call, const Opaque *opaque) {
    static_assert(sizeof(Contents) <= sizeof(Opaque));
    Contents contents = {};
    if (opaque)
        memcpy(&contents, opaque, sizeof contents);
    if (contents.mark != Contents::MARK)
        refuse("%s: a descriptor or an algorithm is not initialised", call);
    return contents;
}

template <typename Contents, typename Opaque>
cublasStatus_t pack(Opaque *opaque, const Contents &contents) {
    memcpy(opaque, &contents, sizeof contents);
    return CUBLAS_STATUS_SUCCESS;
}

template <typename Field>
void assign(const char *call, Field &field, const void *value, size_t bytes) {
    if (bytes != sizeof field)
        refuse("%s: the attribute has %zu bytes, not %zu", call, sizeof field, bytes);
    memcpy(&field, value, bytes);
}

void check_handle(const Call &call, cublasLtHandle_t handle) {
    if (!handles.count(handle))
        refuse("%s: the handle is unknown or destroyed", call.name);
    call.require_owner(*handle->gpu, "handle");
}

Element element_of(const char *call, cudaDataType type) {
    if (type != CUDA_R_32F && type != CUDA_R_16BF && type != CUDA_R_16F)
        refuse("%s: data type %d is not emulated", call, type);
    if (type == CUDA_R_16BF && machine().architecture.number < 80)
        refuse("%s: bf16 needs sm_80", call);
    return type == CUDA_R_32F ? Element::FP32 : type == CUDA_R_16BF ? Element::BF16 : Element::FP16;
}

struct Problem {
    Operation operation;
    Layout layouts[4]; /* A, B, C, D */
    uint64_t m, n, k;

    bool has_bias() const {
        return operation.epilogue == CUBLASLT_EPILOGUE_BIAS;
    }
    uint64_t fingerprint() const {
        uint64_t hash = operation.epilogue * 4 + operation.transposes_a * 2 + operation.transposes_b;
        for (const Layout &layout : layouts)
            for (uint64_t field :
                 {uint64_t(layout.type), layout.rows, layout.columns, uint64_t(layout.stride)})
                hash = Random(hash).next() + (hash << 32) + field;
        return hash;
    }
    /* One fused shape in three has no algorithm, by the shape alone. */
    bool is_supported() const {
        return !has_bias() || !Random(m << 40 ^ n << 20 ^ k).one_in(3);
    }
};

Problem check_problem(const char *call, cublasLtMatmulDesc_t descriptor,
                      std::initializer_list<cublasLtMatrixLayout_t> layouts) {
    Problem problem = {unpack<Operation>(call, descriptor), {}, 0, 0, 0};
    for (size_t i = 0; i < 4; i++)
        problem.layouts[i] = unpack<Layout>(call, layouts.begin()[i]);
    const auto &[a, b, c, d] = problem.layouts;
    const Operation &operation = problem.operation;
    for (const Layout &layout : problem.layouts) {
        element_of(call, layout.type);
        if (layout.rows == 0 || layout.columns == 0 || layout.stride < int64_t(layout.rows))
            refuse("%s: a matrix of %lu by %lu with a leading dimension of %ld", call, layout.rows,
                   layout.columns, layout.stride);
    }
    if (a.type != b.type || c.type != d.type || (c.type != a.type && c.type != CUDA_R_32F))
        refuse("%s: the types of A, B, C and D do not go together", call);
    if (problem.has_bias() && operation.bias_type != -1 && operation.bias_type != d.type)
        refuse("%s: the bias must have the output's type", call);
    problem.m = d.rows;
    problem.n = d.columns;
    problem.k = operation.transposes_a ? a.rows : a.columns;
    if ((operation.transposes_a ? a.columns : a.rows) != problem.m || c.rows != problem.m ||
        (operation.transposes_b ? b.rows : b.columns) != problem.n || c.columns != problem.n ||
        (operation.transposes_b ? b.columns : b.rows) != problem.k)
        refuse("%s: the sizes of A, B, C and D do not agree", call);
    return problem;
}

size_t extent_bytes(const Layout &layout) {
    return ((layout.columns - 1) * layout.stride + layout.rows) * (layout.type == CUDA_R_32F ? 4 : 2);
}

void check_pointers(const Call &call, const Problem &problem, const Algorithm &algorithm,
                    const void *const (&pointers)[4], bool reads_c) {
    const char *output = static_cast<const char *>(pointers[3]);
    size_t output_bytes = extent_bytes(problem.layouts[3]);
    for (size_t i = 0; i < 4; i++) {
        const char *start = static_cast<const char *>(pointers[i]);
        size_t bytes = extent_bytes(problem.layouts[i]);
        if (i == 2 && !reads_c && !start)
            continue;
        require_device_memory(call.name, call.gpu(), start, bytes);
        size_t alignment =
            std::max<size_t>(algorithm.alignments[i], problem.layouts[i].type == CUDA_R_32F ? 4 : 2);
        if (reinterpret_cast<uintptr_t>(start) % alignment)
            refuse("%s: %c is misaligned for an algorithm that expects %zu bytes", call.name, "ABCD"[i],
                   alignment);
        bool in_place = i >= 2 && start == output && problem.layouts[i].stride == problem.layouts[3].stride;
        if (!in_place && start < output + output_bytes && output < start + bytes)
            refuse("%s: D overlaps %c", call.name, "ABCD"[i]);
    }
    if (problem.has_bias())
        require_device_memory(call.name, call.gpu(), problem.operation.bias,
                              problem.m * bytes_of(element_of(call.name, problem.layouts[3].type)));
}

void check_workspace(const Call &call, const Algorithm &algorithm, const void *workspace, size_t bytes) {
    if (bytes < algorithm.workspace_bytes)
        refuse("%s: the algorithm needs %lu bytes of workspace, and got %zu", call.name,
               algorithm.workspace_bytes, bytes);
    if (bytes)
        require_device_memory(call.name, call.gpu(), workspace, bytes);
    if (reinterpret_cast<uintptr_t>(workspace) % 256)
        refuse("%s: the workspace is not aligned to 256 bytes", call.name);
}

/* Both ends only, since the middle of 32 MiB would cost a page fault for each 4 KiB. */
void scribble(char *workspace, size_t bytes) {
    size_t part = std::min<size_t>(bytes, 4096);
    poison(workspace, part);
    poison(workspace + bytes - part, part);
}

const void *kernel_of(uint64_t problem) {
    static auto &kernels = *new std::set<uint64_t>;
    return &*kernels.insert(problem).first;
}

} // namespace

cublasStatus_t cublasLtCreate(cublasLtHandle_t *handle) {
    Call call{"cublasLtCreate"};
    forbid_during_collective(call.name);
    handles.insert(*handle = new cublasLtContext{&call.gpu()});
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) {
    Call call{"cublasLtDestroy"};
    check_handle(call, handle);
    forbid_during_collective(call.name);
    wait_until(call, [&] { return handle->gpu->queued == 0; });
    handles.erase(handle);
    delete handle;
    return CUBLAS_STATUS_SUCCESS;
}

size_t cublasLtGetVersion() {
    return CUBLAS_VERSION;
}

const char *cublasLtGetStatusName(cublasStatus_t status) {
    return status == CUBLAS_STATUS_SUCCESS ? "CUBLAS_STATUS_SUCCESS" : "CUBLAS_STATUS_NOT_SUPPORTED";
}

cublasStatus_t cublasLtMatmulDescInit_internal(cublasLtMatmulDesc_t descriptor, size_t /*bytes*/,
                                               cublasComputeType_t compute, cudaDataType_t scale) {
    if (scale != CUDA_R_32F || (compute != CUBLAS_COMPUTE_32F && compute != CUBLAS_COMPUTE_32F_PEDANTIC &&
                                compute != CUBLAS_COMPUTE_32F_FAST_TF32))
        refuse("cublasLtMatmulDescInit: only float32 sums and scales are emulated");
    return pack(descriptor, Operation{Operation::MARK, compute, CUBLAS_OP_N, CUBLAS_OP_N,
                                      CUBLASLT_EPILOGUE_DEFAULT, -1, nullptr});
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t descriptor,
                                              cublasLtMatmulDescAttributes_t attribute, const void *value,
                                              size_t bytes) {
    auto operation = unpack<Operation>(__func__, descriptor);
    if (attribute == CUBLASLT_MATMUL_DESC_TRANSA)
        assign(__func__, operation.transposes_a, value, bytes);
    else if (attribute == CUBLASLT_MATMUL_DESC_TRANSB)
        assign(__func__, operation.transposes_b, value, bytes);
    else if (attribute == CUBLASLT_MATMUL_DESC_EPILOGUE)
        assign(__func__, operation.epilogue, value, bytes);
    else if (attribute == CUBLASLT_MATMUL_DESC_BIAS_POINTER)
        assign(__func__, operation.bias, value, bytes);
    else if (attribute == CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE)
        assign(__func__, operation.bias_type, value, bytes);
    else
        refuse("%s: attribute %d is not emulated", __func__, attribute);
    if (operation.epilogue != CUBLASLT_EPILOGUE_DEFAULT && operation.epilogue != CUBLASLT_EPILOGUE_BIAS)
        refuse("%s: epilogue %u is not emulated", __func__, operation.epilogue);
    return pack(descriptor, operation);
}

cublasStatus_t cublasLtMatrixLayoutInit_internal(cublasLtMatrixLayout_t layout, size_t /*bytes*/,
                                                 cudaDataType type, uint64_t rows, uint64_t columns,
                                                 int64_t stride) {
    return pack(layout, Layout{Layout::MARK, type, rows, columns, stride});
}

cublasStatus_t cublasLtMatmulPreferenceInit_internal(cublasLtMatmulPreference_t preference,
                                                     size_t /*bytes*/) {
    return pack(preference,
                Preference{Preference::MARK, CUBLASLT_REDUCTION_SCHEME_MASK, 0, {256, 256, 256, 256}});
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t descriptor,
                                                    cublasLtMatmulPreferenceAttributes_t attribute,
                                                    const void *value, size_t bytes) {
    auto preference = unpack<Preference>(__func__, descriptor);
    if (attribute == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES)
        assign(__func__, preference.workspace_bytes, value, bytes);
    else if (attribute == CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK)
        assign(__func__, preference.reductions, value, bytes);
    else if (attribute >= CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES &&
             attribute <= CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES)
        assign(__func__, preference.alignments[attribute - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES], value,
               bytes);
    else
        refuse("%s: attribute %d is not emulated", __func__, attribute);
    return pack(descriptor, preference);
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle, cublasLtMatmulDesc_t descriptor,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int wanted,
                                              cublasLtMatmulHeuristicResult_t results[], int *found) {
    Call call{__func__};
    check_handle(call, handle);
    Problem problem = check_problem(__func__, descriptor, {a, b, c, d});
    auto limits = unpack<Preference>(__func__, preference);
    if (wanted < 1)
        refuse("%s: no result is asked for", __func__);
    *found = problem.is_supported();
    if (!*found) {
        call.gpu().counts.empty_heuristics++;
        /* The library says so in either of two ways. */
        return Random(problem.fingerprint()).one_in(2) ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_SUPPORTED;
    }
    Algorithm algorithm = {
        Algorithm::MARK, limits.reductions, problem.fingerprint(), limits.workspace_bytes, {}};
    memcpy(algorithm.alignments, limits.alignments, sizeof limits.alignments);
    results[0] = {};
    results[0].workspaceSize = algorithm.workspace_bytes;
    results[0].wavesCount = 1;
    return pack(&results[0].algo, algorithm);
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t descriptor, const void *alpha,
                              const void *a, cublasLtMatrixLayout_t a_layout, const void *b,
                              cublasLtMatrixLayout_t b_layout, const void *beta, const void *c,
                              cublasLtMatrixLayout_t c_layout, void *d, cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t *choice, void *workspace, size_t workspace_bytes,
                              cudaStream_t stream_handle) {
    Call call{__func__};
    check_handle(call, handle);
    Stream &stream = call.stream(stream_handle);
    Problem problem = check_problem(__func__, descriptor, {a_layout, b_layout, c_layout, d_layout});
    if (!problem.is_supported())
        return CUBLAS_STATUS_NOT_SUPPORTED;
    Algorithm algorithm = choice ? unpack<Algorithm>(__func__, choice)
                                 : Algorithm{0, CUBLASLT_REDUCTION_SCHEME_MASK, problem.fingerprint(), 0, {}};
    if (algorithm.problem != problem.fingerprint())
        refuse("%s: the algorithm was chosen for another shape, type or epilogue", __func__);
    float scales[] = {*static_cast<const float *>(alpha), *static_cast<const float *>(beta)};
    check_pointers(call, problem, algorithm, {a, b, c, d}, scales[1] != 0);
    check_workspace(call, algorithm, workspace, workspace_bytes);

    auto matrix = [&](size_t which, const void *values, bool transposed) {
        const Layout &layout = problem.layouts[which];
        return Matrix{element_of(call.name, layout.type), values, size_t(layout.stride), transposed};
    };
    const Operation &operation = problem.operation;
    Product product = {problem.m,
                       problem.n,
                       problem.k,
                       scales[0],
                       scales[1],
                       matrix(0, a, operation.transposes_a),
                       matrix(1, b, operation.transposes_b),
                       matrix(2, c, false),
                       d,
                       size_t(problem.layouts[3].stride),
                       problem.has_bias() ? operation.bias : nullptr,
                       operation.compute == CUBLAS_COMPUTE_32F_FAST_TF32,
                       (algorithm.reductions & ~CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE) != 0};

    KernelCounts &counts = call.gpu().counts.kernels[__func__];
    call.gpu().counts.products++;
    counts.flops += 2 * product.m * product.n * product.k;
    for (size_t i = 0; i < 4; i++)
        counts.distinct_bytes += i != 2 || product.beta != 0 ? extent_bytes(problem.layouts[i]) : 0;
    enqueue_kernel(call, stream, kernel_of(algorithm.problem), __func__, [=] {
        scribble(static_cast<char *>(workspace), workspace_bytes);
        compute(product);
    });
    return CUBLAS_STATUS_SUCCESS;
}
