/* The table of cases. The long windows have one head each, which keeps the whole of it quick on an emulator.
 */
#include "base/memory.h"
#include "device/twin/side.h"

#define SHORT_EDGES                                                                                          \
    { 1, 2, 15, 16, 17, 31, 32, 33 }
#define MIDDLE_EDGES                                                                                         \
    { 63, 64, 65 }
#define LONG_EDGES                                                                                           \
    { 127, 128, 129 }

static const Case CONVERT[] = {{QUICK, .width = 1003}, {.width = 1}, {.width = 4096}, {.width = 70001}};

static const Case EMBED[] = {
    {QUICK | DROPOUT, 64, 2, .lengths = {19, 11, 4}},
    {ACCUMULATE, 312, 2, .lengths = {33, 1, 20}},
    {DROPOUT | ACCUMULATE, 37, 3, .lengths = {17, 65, 2}},
    {UNPADDED, 128, 1, .lengths = {64, 64}},
    {0, 26, 3, .lengths = {512, 90}},
    {DROPOUT, 768, 0, .lengths = {9, 12}},
    {0, 1032, 2, .lengths = {1}},
};

static const Case LINEAR[] = {
    {QUICK, 64, 192, .lengths = {19, 11, 4}},
    {QUICK | BARE | ADDS | ACCUMULATE, 128, 64, .lengths = {17, 4}},
    {ACCUMULATE, 37, 51, .lengths = {17, 65, 2}},
    {ADDS, 78, 234, .lengths = {31}},
    {BARE | UNPADDED, 32, 32, .lengths = {128}},
    {ACCUMULATE | ADDS, 24, 40, .lengths = {512, 385}},
    {0, 800, 24, .lengths = {20}},
    {BARE, 24, 1100, .lengths = {1}},
};

static const Case ACTIVATE[] = {
    {QUICK, 256, .lengths = {19, 11, 4}},
    {ACCUMULATE, 37, .lengths = {17, 65, 2}},
    {IN_PLACE, 104, .lengths = {33}},
    {UNPADDED, 3072, .lengths = {8}},
    {0, 24, .lengths = {512, 90}},
    {0, 40, 60, .lengths = {16}},
    {QUICK | GELU_TANH | ACCUMULATE, 64, .lengths = {31}},
    {GELU_TANH, 50, 60, .lengths = {16}},
    {QUICK | RELU, 64, .lengths = {31}},
    {RELU | IN_PLACE, 51, .lengths = {1}},
};

static const Case ATTENTION[] = {
    {QUICK | DROPOUT, 64, .heads = 1, .lengths = {66}},
    {QUICK, 26, .heads = 2, .lengths = {18, 5}},
    {QUICK | DROPOUT, 32, .heads = 1, .lengths = {17}},
    {DROPOUT, 24, .heads = 3, .lengths = SHORT_EDGES},
    {0, 24, .heads = 1, .lengths = MIDDLE_EDGES},
    {DROPOUT, 26, .heads = 3, .lengths = SHORT_EDGES},
    {DROPOUT, 26, .heads = 1, .lengths = MIDDLE_EDGES},
    {0, 32, .heads = 2, .lengths = SHORT_EDGES},
    {DROPOUT, 32, .heads = 2, .lengths = MIDDLE_EDGES},
    {DROPOUT, 64, .heads = 2, .lengths = SHORT_EDGES},
    {0, 64, .heads = 2, .lengths = MIDDLE_EDGES},
    {DROPOUT, 24, .heads = 1, .lengths = LONG_EDGES},
    {0, 26, .heads = 1, .lengths = LONG_EDGES},
    {0, 32, .heads = 1, .lengths = LONG_EDGES},
    {DROPOUT, 64, .heads = 1, .lengths = LONG_EDGES},
    {DROPOUT, 128, .heads = 2, .lengths = {65, 31, 1}},
    {DROPOUT, 80, .heads = 1, .lengths = {47, 48, 49}},
    {DROPOUT, 7, .heads = 5, .lengths = {18, 5}},
    {UNPADDED, 16, .heads = 12, .lengths = {32, 32}},
    {0, 24, .heads = 1, .lengths = {255, 257}},
    {0, 26, .heads = 1, .lengths = {385}},
    {DROPOUT, 32, .heads = 1, .lengths = {511, 3}},
    {DROPOUT | UNPADDED, 64, .heads = 1, .lengths = {512}},
};

static const Case RESIDUAL_NORM[] = {
    {QUICK | DROPOUT, 64, .lengths = {19, 11, 4}},
    {QUICK | ACCUMULATE, 768, .lengths = {3, 2}},
    {DROPOUT | ACCUMULATE, 37, .lengths = {17, 65, 2}},
    {IN_PLACE, 312, .lengths = {33}},
    {DROPOUT | UNPADDED, 384, .lengths = {16, 16}},
    {DROPOUT, 26, .lengths = {512, 90}},
    {DROPOUT, 1024, .lengths = {5}},
    {DROPOUT, 2056, .lengths = {1, 2}},
};

static const Case SPAN_HEAD[] = {
    {QUICK | DROPOUT, 64, .lengths = {19, 11, 4}},
    {DROPOUT | ACCUMULATE, 37, .lengths = {17, 65, 2}},
    {ACCUMULATE | UNPADDED, 768, .lengths = {16}},
    {0, 26, .lengths = {512, 90}},
    {DROPOUT, 1032, .lengths = {1}},
};

static const Case SPAN_LOSS[] = {
    {QUICK | BARE, .other = 3, .lengths = {19, 11, 4}},
    {QUICK, .other = 3, .lengths = SHORT_EDGES},
    {0, .other = 3, .lengths = {63, 65, 127, 129, 255, 257, 511, 512}},
    {UNPADDED, .other = 100, .lengths = {64, 64}},
};

static const Case RELATION_LOSS[] = {
    {QUICK, 24, 64, 2, {18, 3}},  {QUICK | OF_VALUES, 32, 32, 1, {17}},
    {0, 26, 64, 2, SHORT_EDGES},  {OF_VALUES, 26, 32, 3, SHORT_EDGES},
    {0, 64, 24, 1, MIDDLE_EDGES}, {OF_VALUES, 24, 64, 1, MIDDLE_EDGES},
    {0, 32, 32, 1, LONG_EDGES},   {OF_VALUES, 128, 128, 1, {35, 2}},
    {UNPADDED, 7, 13, 12, {16}},  {OF_VALUES, 8, 16, 1, {257}},
    {0, 8, 8, 1, {512}},
};

static const Case COSINE_LOSS[] = {
    {QUICK, 64, .lengths = {19, 11, 4}},
    {ADDS, 37, .lengths = {17, 65, 2}},
    {ADDS | UNPADDED, 768, .lengths = {16}},
    {0, 26, .lengths = {512, 90}},
};

static const Case SQUARES[] = {
    {QUICK, .width = 5003, .other = 3}, {.width = 1, .other = 1}, {.width = 300007, .other = 300}};

static const Case SETTLE_STEP[] = {{.flags = QUICK}};

static const Case ADAMW[] = {{QUICK, .other = 3},
                             {QUICK | BARE, .other = 1},
                             {BARE, .other = 6},
                             {.other = 40},
                             {SKIPPED, .other = 3}};

static const Case ADAMW_WORDS[] = {
    {QUICK, .width = 64, .other = 50}, {.width = 37, .other = 301},        {BARE, .width = 312, .other = 70},
    {.width = 1032, .other = 3},       {SKIPPED, .width = 64, .other = 9},
};

#define CASES(table) table, COUNT_OF(table)

static const Operation OPERATIONS[] = {
    {"convert", try_convert, CASES(CONVERT), true, "count", NULL},
    {"embed", try_embed, CASES(EMBED), false, "width", "types"},
    {"linear", try_linear, CASES(LINEAR), false, "inputs", "outputs"},
    {"activate", try_activate, CASES(ACTIVATE), false, "width", "deviation"},
    {"attention", try_attention, CASES(ATTENTION), false, "head size", NULL},
    {"plain_attention", try_plain_attention, CASES(ATTENTION), false, "head size", NULL},
    {"residual_norm", try_residual_norm, CASES(RESIDUAL_NORM), false, "width", NULL},
    {"span_head", try_span_head, CASES(SPAN_HEAD), true, "width", NULL},
    {"span_loss", try_span_loss, CASES(SPAN_LOSS), true, NULL, "deviation"},
    {"relation_loss", try_relation_loss, CASES(RELATION_LOSS), false, "head size", "teacher's"},
    {"cosine_loss", try_cosine_loss, CASES(COSINE_LOSS), true, "width", NULL},
    {"squares", try_squares, CASES(SQUARES), true, "count", "segments"},
    {"settle_step", try_settle_step, CASES(SETTLE_STEP), true, NULL, NULL},
    {"adamw", try_adamw, CASES(ADAMW), true, NULL, "segments"},
    {"adamw_words", try_adamw_words, CASES(ADAMW_WORDS), true, "width", "rows"},
};

const Operation *twin_operation_at(int index) {
    return index >= 0 && (size_t)index < COUNT_OF(OPERATIONS) ? &OPERATIONS[index] : NULL;
}
