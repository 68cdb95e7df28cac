#include "feed/question_source.h"

#include "base/containers.h"
#include "base/threads.h"

typedef struct {
    Source source;
    QuestionPlan plan;
    Conversion *conversion;
    Monitor monitor;
    WindowCounts counts;
    bool *counted; /* for each question */
} QuestionSource;

typedef struct {
    QuestionSource *questions;
    Converter *converter;
} Cursor;

static void *open_cursor(Source *source) {
    Cursor *cursor = allocate(1, sizeof *cursor);
    cursor->questions = (QuestionSource *)source;
    cursor->converter = converter_new(cursor->questions->conversion);
    return cursor;
}

static void close_cursor(void *opaque) {
    Cursor *cursor = opaque;
    converter_free(cursor->converter);
    free(cursor);
}

static void count_once(Cursor *cursor, size_t question, bool original) {
    QuestionSource *questions = cursor->questions;
    WindowCounts counts = {0};
    converter_take_counts(cursor->converter, &counts);
    if (!original || questions->counted[question])
        return;
    questions->counted[question] = true;
    monitor_enter(&questions->monitor);
    window_counts_add(&questions->counts, &counts);
    monitor_leave(&questions->monitor);
}

static bool begin(void *opaque, int64_t epoch, size_t item, size_t *windows, Error *error) {
    (void)error;
    Cursor *cursor = opaque;
    const QuestionPlan *plan = &cursor->questions->plan;
    size_t question = item % dataset_count(plan->dataset);
    bool original = question == item;
    uint64_t seed = random_derive(plan->seed, (uint64_t)epoch);
    Augmenter augmenter = {plan->neighbours, {random_derive(seed, item)}};
    Rewrite rewrite = {augment_context, &augmenter};
    *windows = converter_begin(cursor->converter, question, seed, original ? NULL : &rewrite);
    if (plan->decoders)
        plan->decoders[question] = decoder_new(cursor->converter, plan->decoding);
    count_once(cursor, question, original);
    return true;
}

static Window window(void *cursor, size_t index) {
    return converter_window(((Cursor *)cursor)->converter, index);
}

static void name_item(const Source *source, size_t item, char **text) {
    const Dataset *dataset = ((const QuestionSource *)source)->plan.dataset;
    text_append(text, "%.64s", dataset_question(dataset, item % dataset_count(dataset)).id);
}

static void destroy(Source *source) {
    QuestionSource *questions = (QuestionSource *)source;
    conversion_free(questions->conversion);
    free(questions->counted);
    free(questions);
}

Source *question_source_new(const QuestionPlan *plan, Error *error) {
    Conversion *conversion = conversion_new(plan->dataset, plan->tokenizer, &plan->windows, error);
    if (!conversion)
        return NULL;
    size_t count = dataset_count(plan->dataset);
    QuestionSource *questions = allocate(1, sizeof *questions);
    questions->source = (Source){
        count * ((size_t)plan->variants + 1), open_cursor, close_cursor, begin, window, name_item, destroy};
    questions->plan = *plan;
    questions->conversion = conversion;
    questions->monitor = MONITOR_INITIALIZER;
    questions->counted = allocate(count, sizeof *questions->counted);
    return &questions->source;
}

WindowCounts question_source_counts(Source *source) {
    QuestionSource *questions = (QuestionSource *)source;
    monitor_enter(&questions->monitor);
    WindowCounts counts = questions->counts;
    monitor_leave(&questions->monitor);
    return counts;
}
