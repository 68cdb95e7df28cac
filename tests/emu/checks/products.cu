/* cuBLASLt's rules, and its product against the reference BLAS. */
#include "../emulator/elements.h"
#include "checks.cuh"

#include <cublasLt.h>

extern "C" void sgemm_(const char *transposes_a, const char *transposes_b, const int *m, const int *n,
                       const int *k, const float *alpha, const float *a, const int *lda, const float *b,
                       const int *ldb, const float *beta, float *c, const int *ldc, size_t, size_t);

namespace {

/* A right call, whose fields a program may then change. */
struct Matmul {
    int m = 8, n = 8, k = 8, padding = 0;
    bool transposes_a = false, transposes_b = false;
    cudaDataType a_type = CUDA_R_32F, b_type = CUDA_R_32F, c_type = CUDA_R_32F;
    cublasComputeType_t compute = CUBLAS_COMPUTE_32F;
    uint32_t reductions = CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
    float alpha = 1, beta = 0;
    char *a = device_array<char>(1024), *b = device_array<char>(1024), *c = device_array<char>(1024);
    char *bias = nullptr, *workspace = device_array<char>(2048);
    size_t workspace_bytes = 1024;

    cublasLtHandle_t handle = nullptr;
    cublasLtMatmulDescOpaque_t operation;
    cublasLtMatrixLayoutOpaque_t a_layout, b_layout, c_layout;
    cublasLtMatmulHeuristicResult_t choice;

    int a_rows() const {
        return transposes_a ? k : m;
    }
    int b_rows() const {
        return transposes_b ? n : k;
    }

    template <typename Value>
    void set(cublasLtMatmulDescAttributes_t attribute, Value value) {
        ok(cublasLtMatmulDescSetAttribute(&operation, attribute, &value, sizeof value));
    }

    void describe() {
        ok(cublasLtMatmulDescInit(&operation, compute, CUDA_R_32F));
        set(CUBLASLT_MATMUL_DESC_TRANSA, transposes_a ? CUBLAS_OP_T : CUBLAS_OP_N);
        set(CUBLASLT_MATMUL_DESC_TRANSB, transposes_b ? CUBLAS_OP_T : CUBLAS_OP_N);
        set(CUBLASLT_MATMUL_DESC_EPILOGUE, bias ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT);
        set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
        ok(cublasLtMatrixLayoutInit(&a_layout, a_type, a_rows(), m + k - a_rows(), a_rows() + padding));
        ok(cublasLtMatrixLayoutInit(&b_layout, b_type, b_rows(), n + k - b_rows(), b_rows() + padding));
        ok(cublasLtMatrixLayoutInit(&c_layout, c_type, m, n, m + padding));
    }

    bool choose() {
        describe();
        ok(cublasLtCreate(&handle));
        cublasLtMatmulPreferenceOpaque_t preference;
        ok(cublasLtMatmulPreferenceInit(&preference));
        ok(cublasLtMatmulPreferenceSetAttribute(&preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                                                &workspace_bytes, sizeof workspace_bytes));
        ok(cublasLtMatmulPreferenceSetAttribute(&preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                                                &reductions, sizeof reductions));
        int found = 0;
        return cublasLtMatmulAlgoGetHeuristic(handle, &operation, &a_layout, &b_layout, &c_layout, &c_layout,
                                              &preference, 1, &choice, &found) == CUBLAS_STATUS_SUCCESS &&
               found == 1;
    }

    void run() {
        if (!handle)
            expect(choose());
        ok(cublasLtMatmul(handle, &operation, &alpha, a, &a_layout, b, &b_layout, &beta, c, &c_layout, c,
                          &c_layout, &choice.algo, workspace, workspace_bytes, nullptr));
    }
};

emu::Element element_of(cudaDataType type) {
    return type == CUDA_R_32F    ? emu::Element::FP32
           : type == CUDA_R_16BF ? emu::Element::BF16
                                 : emu::Element::FP16;
}

char *upload(cudaDataType type, const std::vector<float> &values) {
    std::vector<char> bytes(values.size() * emu::bytes_of(element_of(type)));
    for (size_t i = 0; i < values.size(); i++)
        emu::store_element(element_of(type), bytes.data(), i, values[i]);
    return to_device(bytes);
}

/* Small whole numbers, so that every order of summation is exact. */
std::vector<float> whole_numbers(size_t count) {
    static uint32_t state = 1;
    std::vector<float> values(count);
    for (float &value : values)
        value = float((state = state * 1664525 + 1013904223) >> 28) - 8;
    return values;
}

/* Is false if the heuristic has nothing for this call. */
bool compare_with_blas(Matmul call, bool has_bias) {
    int lda = call.a_rows() + call.padding, ldb = call.b_rows() + call.padding, ldc = call.m + call.padding;
    std::vector<float> a = whole_numbers(lda * (call.m + call.k - call.a_rows())),
                       c = whole_numbers(ldc * call.n);
    std::vector<float> b = whole_numbers(ldb * (call.n + call.k - call.b_rows())),
                       bias = whole_numbers(call.m);
    call.a = upload(call.a_type, a);
    call.b = upload(call.b_type, b);
    call.c = upload(call.c_type, c);
    call.bias = has_bias ? upload(call.c_type, bias) : nullptr;
    if (!call.choose())
        return false;
    call.run();
    sgemm_(call.transposes_a ? "T" : "N", call.transposes_b ? "T" : "N", &call.m, &call.n, &call.k,
           &call.alpha, a.data(), &lda, b.data(), &ldb, &call.beta, c.data(), &ldc, 1, 1);
    emu::Element output = element_of(call.c_type);
    std::vector<char> got = to_host(call.c, c.size() * emu::bytes_of(output));
    for (size_t i = 0; i < c.size(); i++) {
        float expected = c[i] + (has_bias && int(i % ldc) < call.m ? bias[i % ldc] : 0);
        expect(emu::load_element(output, got.data(), i) == emu::rounded_to(output, expected));
    }
    for (char *memory : {call.a, call.b, call.c, call.bias})
        ok(cudaFree(memory));
    return true;
}

float dot(Matmul call, const std::vector<float> &a, const std::vector<float> &b) {
    call.m = call.n = 1;
    call.k = int(a.size());
    call.a = upload(call.a_type, a);
    call.b = upload(call.b_type, b);
    call.run();
    return emu::load_element(element_of(call.c_type), to_host(call.c, 4).data(), 0);
}

} // namespace

PROGRAM(product_matches_blas) {
    const cudaDataType types[][2] = {{CUDA_R_32F, CUDA_R_32F},
                                     {CUDA_R_16BF, CUDA_R_16BF},
                                     {CUDA_R_16BF, CUDA_R_32F},
                                     {CUDA_R_16F, CUDA_R_16F},
                                     {CUDA_R_16F, CUDA_R_32F}};
    const int shapes[][3] = {{1, 1, 1},    {2, 40, 24}, {16, 4, 7}, {17, 5, 33},
                             {47, 19, 64}, {24, 3, 9},  {32, 32, 2}};
    int fused = 0, unfused = 0;
    Matmul call;
    for (auto [input_type, output_type] : types)
        for (auto [m, n, k] : shapes)
            for (int variant = 0; variant < 16; variant++) {
                call.m = m, call.n = n, call.k = k;
                call.a_type = call.b_type = input_type, call.c_type = output_type;
                call.transposes_a = variant & 1, call.transposes_b = variant & 2;
                call.padding = variant & 4 ? 3 : 0;
                call.alpha = variant & 8 ? 0.5f : 1, call.beta = variant & 8 ? 2 : 0;
                expect(compare_with_blas(call, false));
                (compare_with_blas(call, true) ? fused : unfused)++;
            }
    expect(fused > 0 && unfused > 0);
}

EXPOSED(split_k_rounds_unless_forbidden) {
    Matmul call;
    call.a_type = call.b_type = call.c_type = CUDA_R_16BF;
    if (wrong)
        call.reductions = CUBLASLT_REDUCTION_SCHEME_MASK;
    expect(dot(call, {512, 1, -512, 0}, {1, 1, 1, 1}) == 1);
}

EXPOSED(tf32_drops_bits) {
    Matmul call;
    call.compute = wrong ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
    expect(dot(call, {4097}, {1}) == 4097);
}

EXPOSED(product_overwrites_its_workspace) {
    Matmul call;
    ok(cudaMemset(call.workspace, 0, 2048));
    call.run();
    expect(to_host(call.workspace + (wrong ? 0 : 1024), 1)[0] == 0);
}

REFUSED(mixed_input_types, "the types of A, B, C and D do not go together") {
    Matmul call;
    call.a_type = CUDA_R_16BF;
    call.b_type = wrong ? CUDA_R_16F : CUDA_R_16BF;
    call.run();
}

REFUSED(bf16_before_ampere, "bf16 needs sm_80", "EMU_ARCH=75") {
    Matmul call;
    call.a_type = call.b_type = wrong ? CUDA_R_16BF : CUDA_R_16F;
    call.run();
}

REFUSED(forgotten_transpose, "the sizes of A, B, C and D do not agree") {
    Matmul call;
    call.k = 4;
    call.transposes_a = true;
    expect(call.choose());
    call.set(CUBLASLT_MATMUL_DESC_TRANSA, wrong ? CUBLAS_OP_N : CUBLAS_OP_T);
    call.run();
}

REFUSED(short_leading_dimension, "with a leading dimension of 7") {
    Matmul call;
    call.padding = -wrong;
    call.run();
}

REFUSED(attribute_of_the_wrong_size, "the attribute has 4 bytes, not 1") {
    Matmul call;
    call.describe();
    wrong ? call.set(CUBLASLT_MATMUL_DESC_TRANSA, true) : call.set(CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_T);
}

REFUSED(algorithm_of_another_shape, "chosen for another shape") {
    Matmul call;
    expect(call.choose());
    call.n += wrong;
    call.describe();
    call.run();
}

REFUSED(alignment_that_the_heuristic_was_not_told, "B is misaligned for an algorithm that expects 256") {
    Matmul call;
    call.b += wrong ? 16 : 256;
    call.run();
}

REFUSED(small_workspace, "needs 1024 bytes of workspace, and got 1023") {
    Matmul call;
    expect(call.choose());
    call.workspace_bytes -= wrong;
    call.run();
}

REFUSED(misaligned_workspace, "workspace is not aligned to 256") {
    Matmul call;
    call.workspace += wrong ? 128 : 256;
    call.run();
}

REFUSED(output_over_an_input, "D overlaps A") {
    Matmul call;
    call.c = call.a + (wrong ? 0 : 256);
    call.run();
}

REFUSED(matrix_past_its_allocation, "not within one allocation") {
    Matmul call;
    call.n = 32 + wrong;
    call.run();
}

REFUSED(handle_of_another_gpu, "the handle belongs to GPU 0") {
    Matmul call;
    expect(call.choose());
    ok(cudaSetDevice(wrong));
    call.run();
}
