#include "device/twin/twin.h"

#include "base/containers.h"
#include "device/device.h"
#include "device/twin/side.h"

#include <string.h>

const char *twin_operation(int index) {
    const Operation *operation = twin_operation_at(index);
    return operation ? operation->name : NULL;
}

static char *describe_case(const Operation *operation, const Case *shape) {
    static const struct {
        unsigned flag;
        const char *words;
    } notes[] = {
        {DROPOUT, "dropout"},     {ACCUMULATE, "accumulating"}, {ADDS, "adding"},
        {BARE, "bare"},           {IN_PLACE, "in place"},       {SKIPPED, "skipped"},
        {OF_VALUES, "of values"}, {GELU_TANH, "tanh GELU"},     {RELU, "ReLU"},
    };
    char *text = NULL;
    if (shape->heads)
        text_append(&text, ", heads %d", shape->heads);
    if (shape->width)
        text_append(&text, ", %s %d", operation->width_name, shape->width);
    if (shape->other)
        text_append(&text, ", %s %d", operation->other_name, shape->other);
    for (int window = 0; window < MAX_CASE_WINDOWS && shape->lengths[window]; window++)
        text_append(&text, window ? " %d" : ", windows of %d", shape->lengths[window]);
    for (size_t i = 0; i < COUNT_OF(notes); i++)
        if (shape->flags & notes[i].flag)
            text_append(&text, ", %s", notes[i].words);
    char *description = copy_text(text ? text + strlen(", ") : "every outcome");
    arrfree(text);
    return description;
}

/* A few rows more than the tokens, so that there is padding even on a device that asks for none. */
static int rows_for(const TwinOptions *options, const Case *shape) {
    int tokens = shape->flags & UNPADDED ? 0 : 3;
    for (int window = 0; window < MAX_CASE_WINDOWS; window++)
        tokens += shape->lengths[window];
    return options->backend->round_rows(options->device, tokens);
}

static int widest_activation(const Case *shape) {
    int widest = shape->width > shape->other ? shape->width : shape->other;
    if (!shape->lengths[0])
        return 1;
    return shape->heads ? 3 * shape->heads * widest : widest;
}

static bool compare_case(const TwinOptions *options, Side *sides, const Operation *operation,
                         const Case *shape, TwinTally *tally, Error *error) {
    Comparison comparison = {options->precision, operation->float_results, options->timeout_seconds,
                             options->plain_relations, .error = error};
    for (Side *side = sides; side < sides + 2 && error->status == STATUS_DONE; side++) {
        side->comparison = &comparison;
        side_begin(side, shape, rows_for(options, shape), widest_activation(shape));
        operation->trial(side);
        side_end(side);
        side->comparison = NULL;
    }
    for (int i = 0; i < arrlen(comparison.records); i++)
        free(comparison.records[i]);
    arrfree(comparison.records);

    char *description = describe_case(operation, shape);
    bool ran = error->status == STATUS_DONE || error_prefix(error, "%s (%s)", operation->name, description);
    if (ran) {
        TwinResult result = {operation->name, description, !comparison.problem[0], comparison.worst,
                             comparison.problem};
        tally->cases++;
        tally->failures += !result.passed;
        if (options->report)
            options->report(options->context, &result);
    }
    free(description);
    return ran;
}

static bool compare_operations(const TwinOptions *options, Side *sides, TwinTally *tally, Error *error) {
    const Operation *operation;
    for (int index = 0; (operation = twin_operation_at(index)); index++) {
        if (options->only && strcmp(options->only, operation->name) != 0)
            continue;
        for (const Case *shape = operation->cases; shape < operation->cases + operation->case_count; shape++)
            if ((options->thorough || shape->flags & QUICK) &&
                !compare_case(options, sides, operation, shape, tally, error))
                return false;
    }
    return tally->cases > 0 || fail_input(error, "no operation is named \"%s\".", options->only);
}

bool twin_compare(const TwinOptions *options, TwinTally *tally, Error *error) {
    *tally = (TwinTally){0};
    const Backend *reference = options->reference ? options->reference : backend_cpu();
    Device *cpu = reference->open(NULL, 0, &(DeviceOptions){PRECISION_FP32, .threads = 1}, error);
    if (!cpu)
        return false;
    Side sides[] = {
        {reference, cpu, pool_create(reference, cpu), .is_reference = true},
        {options->backend, options->device, pool_create(options->backend, options->device),
         .is_reference = false},
    };
    bool finished = compare_operations(options, sides, tally, error);
    pool_destroy(sides[1].pool);
    pool_destroy(sides[0].pool);
    reference->close(cpu);
    return finished;
}
