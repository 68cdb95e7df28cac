#include "feed/synthetic_source.h"

#include "base/containers.h"
#include "base/random.h"

#include <math.h>

enum { ITEMS = 1 << 17, QUESTION_TOKENS = 14 };

typedef struct {
    Source source;
    SyntheticPlan plan;
} SyntheticSource;

typedef struct {
    const SyntheticPlan *plan;
    int32_t *ids, *types;
    Window window;
} Cursor;

static void *open_cursor(Source *source) {
    Cursor *cursor = allocate(1, sizeof *cursor);
    cursor->plan = &((SyntheticSource *)source)->plan;
    cursor->ids = allocate((size_t)cursor->plan->longest, sizeof *cursor->ids);
    cursor->types = allocate((size_t)cursor->plan->longest, sizeof *cursor->types);
    for (int i = QUESTION_TOKENS; i < cursor->plan->longest; i++)
        cursor->types[i] = cursor->plan->type_count > 1;
    return cursor;
}

static void close_cursor(void *opaque) {
    Cursor *cursor = opaque;
    free(cursor->ids);
    free(cursor->types);
    free(cursor);
}

static int draw_length(const SyntheticPlan *plan, Random *random) {
    if (!plan->like_squad)
        return plan->shortest +
               (int)random_below(random, (uint64_t)plan->longest - (uint64_t)plan->shortest + 1);
    double length = 151 * exp(0.37 * random_normal(random));
    return (int)fmin(fmax(length, plan->shortest), plan->longest);
}

static bool begin(void *opaque, int64_t epoch, size_t item, size_t *windows, Error *error) {
    (void)error;
    Cursor *cursor = opaque;
    Random random = {random_derive(random_derive(cursor->plan->seed, (uint64_t)epoch), item)};
    int length = draw_length(cursor->plan, &random);
    /* Zipf's law, as in real text: it decides how many word rows a step touches. */
    for (int i = 0; i < length; i++)
        cursor->ids[i] = (int32_t)pow(cursor->plan->vocabulary_size, random_uniform(&random));
    int answer = (int)random_below(&random, (uint64_t)length);
    cursor->window = (Window){.length = length,
                              .ids = cursor->ids,
                              .types = cursor->types,
                              .start_position = answer,
                              .end_position = answer};
    *windows = 1;
    return true;
}

static Window window(void *cursor, size_t index) {
    (void)index;
    return ((Cursor *)cursor)->window;
}

static void name_item(const Source *source, size_t item, char **text) {
    (void)source;
    text_append(text, "made-up window %zu", item);
}

static void destroy(Source *source) {
    free(source);
}

Source *synthetic_source_new(const SyntheticPlan *plan) {
    SyntheticSource *synthetic = allocate(1, sizeof *synthetic);
    synthetic->source = (Source){ITEMS, open_cursor, close_cursor, begin, window, name_item, destroy};
    synthetic->plan = *plan;
    return &synthetic->source;
}
