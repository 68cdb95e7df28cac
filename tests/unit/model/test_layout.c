/* The flat vector: its order, and how it is filled without a file. */
#include "base/memory.h"
#include "model/weights.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

static Architecture *load(const char *folder) {
    Error error = {0};
    Architecture *architecture = architecture_load(folder, ARCHITECTURE_UNCHANGED, &error);
    assert_non_null(architecture);
    return architecture;
}

static void bert_base_has_its_published_size(void **unused) {
    (void)unused;
    Error error = {0};
    Architecture *base = architecture_from_sizes((ArchitectureSizes){12, 768, 12, 3072, 30522, 512},
                                                 ARCHITECTURE_UNCHANGED, &error);
    Layout *layout = layout_create(base);
    assert_int_equal(layout->parameter_count, 108893186); /* BertForQuestionAnswering().num_parameters() */
    assert_int_equal(layout->bucket_count, 12);
    layout_free(layout);
    architecture_free(base);
}

static void tensors_tile_their_buckets_and_regions(void **unused) {
    (void)unused;
    Architecture *electra = load("tests/fixtures/models/electra");
    Layout *layout = layout_create(electra);
    size_t next = 0, in_buckets = 0;
    for (int i = 0; i < layout->tensor_count; i++) {
        const Tensor *tensor = &layout->tensors[i];
        assert_int_equal(tensor->offset, next);
        assert_int_equal(tensor->offset % TENSOR_ALIGNMENT, 0);
        assert_in_range(tensor->padded_count - tensor->count, 0, TENSOR_ALIGNMENT - 1);
        next += tensor->padded_count;
        Extent home =
            tensor->bucket == NO_BUCKET ? layout->regions[tensor->region] : layout->buckets[tensor->bucket];
        assert_true(home.offset <= tensor->offset && next <= home.offset + home.count);
        assert_int_equal(tensor->bucket != NO_BUCKET, tensor->region == REGION_MATRICES);
    }
    for (int i = 0; i < layout->bucket_count; i++)
        in_buckets += layout->buckets[i].count;
    assert_int_equal(in_buckets, layout->regions[REGION_SMALL].offset);
    assert_int_equal(next, layout->count);
    layout_free(layout);
    architecture_free(electra);
}

/* Checkpoints store the vector: if this must change, so must their format version. */
static void the_order_is_a_stored_format(void **unused) {
    (void)unused;
    static const struct {
        TensorKind kind;
        int layer;
        size_t offset;
    } places[] = {
        {TENSOR_DOWN_WEIGHT, 2, 0},
        {TENSOR_UP_WEIGHT, 2, 576},
        {TENSOR_MERGE_WEIGHT, 2, 1152},
        {TENSOR_QKV_WEIGHT, 2, 1728},
        {TENSOR_DOWN_WEIGHT, 1, 3456},
        {TENSOR_PROJECTION_WEIGHT, NO_LAYER, 10368},
        {TENSOR_SPAN_WEIGHT, NO_LAYER, 10752},
        {TENSOR_SPAN_BIAS, NO_LAYER, 10816},
        {TENSOR_OUTPUT_GAIN, 2, 10880},
        {TENSOR_OUTPUT_SHIFT, 2, 10944},
        {TENSOR_DOWN_BIAS, 2, 11008},
        {TENSOR_UP_BIAS, 2, 11072},
        {TENSOR_ATTENTION_GAIN, 2, 11136},
        {TENSOR_ATTENTION_SHIFT, 2, 11200},
        {TENSOR_MERGE_BIAS, 2, 11264},
        {TENSOR_QKV_BIAS, 2, 11328},
        {TENSOR_OUTPUT_GAIN, 1, 11456},
        {TENSOR_PROJECTION_BIAS, NO_LAYER, 12608},
        {TENSOR_EMBEDDING_GAIN, NO_LAYER, 12672},
        {TENSOR_EMBEDDING_SHIFT, NO_LAYER, 12736},
        {TENSOR_POSITIONS, NO_LAYER, 12800},
        {TENSOR_TYPES, NO_LAYER, 13824},
        {TENSOR_WORDS, NO_LAYER, 13888},
    };
    Architecture *electra = load("tests/fixtures/models/electra");
    Layout *layout = layout_create(electra);
    for (size_t i = 0; i < COUNT_OF(places); i++)
        assert_int_equal(layout_find(layout, places[i].kind, places[i].layer)->offset, places[i].offset);
    layout_free(layout);
    architecture_free(electra);
}

static void layers_are_spread_evenly_and_end_with_the_last(void **unused) {
    (void)unused;
    for (int among = 1; among <= 24; among++)
        for (int count = 1; count <= 24; count++)
            for (int i = 1; i <= count; i++)
                assert_int_equal(spread_layer(i - 1, count, among) + 1,
                                 (int)ceil((double)(i * among) / count));
}

static float *randomize(const Architecture *architecture, const Layout *layout, uint64_t seed) {
    size_t bytes = layout->count * sizeof(float);
    float *vector = memset(allocate(bytes, 1), 0xff, bytes);
    weights_randomize(architecture, layout, seed, vector);
    return vector;
}

static double moment(const float *values, size_t count, int power) {
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += pow(values[i], power);
    return sum / (double)count;
}

static void a_random_start_is_seeded_and_normal(void **unused) {
    (void)unused;
    Error error = {0};
    Architecture *shape = architecture_from_sizes((ArchitectureSizes){2, 72, 4, 1000, 2000, 64},
                                                  ARCHITECTURE_UNCHANGED, &error);
    Layout *layout = layout_create(shape);
    float *first = randomize(shape, layout, 1), *again = randomize(shape, layout, 1),
          *other = randomize(shape, layout, 2);
    assert_memory_equal(first, again, layout->count * sizeof(float));
    assert_memory_not_equal(first, other, 16 * sizeof(float));
    assert_memory_not_equal(first, first + layout->buckets[1].offset, 16 * sizeof(float));

    for (int i = 0; i < layout->tensor_count; i++) {
        const Tensor *tensor = &layout->tensors[i];
        const float *values = first + tensor->offset;
        bool is_gain = tensor->kind == TENSOR_OUTPUT_GAIN || tensor->kind == TENSOR_ATTENTION_GAIN ||
                       tensor->kind == TENSOR_EMBEDDING_GAIN;
        for (size_t j = tensor->columns ? tensor->count : 0; j < tensor->padded_count; j++)
            assert_true(values[j] == (is_gain && j < tensor->count));
        if (tensor->count < 50000)
            continue;
        assert_true(fabs(moment(values, tensor->count, 1)) < 4e-4);
        assert_true(fabs(sqrt(moment(values, tensor->count, 2)) - 0.02) < 3e-4);
        assert_true(fabs(moment(values, tensor->count, 4) / pow(0.02, 4) - 3) < 0.25);
    }
    assert_true(moment(first + layout->regions[REGION_WORDS].offset, 72, 2) == 0); /* the padding row */
    free(first);
    free(again);
    free(other);
    layout_free(layout);
    architecture_free(shape);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bert_base_has_its_published_size),
        cmocka_unit_test(tensors_tile_their_buckets_and_regions),
        cmocka_unit_test(the_order_is_a_stored_format),
        cmocka_unit_test(layers_are_spread_evenly_and_end_with_the_last),
        cmocka_unit_test(a_random_start_is_seeded_and_normal),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
