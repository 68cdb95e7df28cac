#include "bench/measure.h"

#include "base/clock.h"
#include "base/containers.h"
#include "bench/peak.h"
#include "bench/profile_output.h"
#include "train/steps.h"

#include <sys/resource.h>

enum { GPU_STEPS = 50, CPU_STEPS = 10, GPU_WARM_STEPS = 5, CPU_WARM_STEPS = 1, PROFILED_STEPS = 2 };

typedef struct {
    double seconds, windows, tokens;
    double product_flops, attention_flops;
} Work;

typedef struct {
    Stretch stretch;
    int64_t pause_at;
    Work work;
    Span **spans;
} Meter;

/* Of one forward pass, on real tokens. Backward costs twice as much. */
static void count_flops(Work *work, const Architecture *model, const Step *step, double passes) {
    double width = model->width;
    work->product_flops +=
        passes * model->layers * step->tokens * (8 * width * width + 4 * width * model->inner_width);
    for (int i = 0; i < step_window_count(step); i++)
        work->attention_flops +=
            passes * model->layers * 4 * width * step->windows[i]->length * step->windows[i]->length;
}

static bool pauses_after(void *context, const Step *step, int64_t number) {
    (void)step;
    return number == ((const Meter *)context)->pause_at;
}

static bool take_result(void *context, const StepResult *result, Error *error) {
    (void)error;
    Meter *meter = context;
    const Blueprint *blueprint = &meter->stretch.engine->blueprint;
    meter->work.windows += step_window_count(result->step);
    meter->work.tokens += result->step->tokens;
    count_flops(&meter->work, blueprint->model->architecture, result->step, 3);
    if (blueprint->lesson)
        count_flops(&meter->work, blueprint->lesson->teacher->architecture, result->step, 1);
    return true;
}

static bool take_steps(Meter *meter, int steps, Error *error) {
    meter->pause_at += steps;
    meter->work = (Work){0};
    meter->stretch.seconds_waiting_for_data = meter->stretch.seconds_meeting = 0;
    double began = clock_seconds();
    bool ok = run_steps(&meter->stretch, error);
    meter->work.seconds = clock_seconds() - began;
    return ok;
}

static bool begin_profile(Member *member, void *context) {
    (void)context;
    if (!team_meet(member))
        return false;
    profiler_begin(member);
    return true;
}

static bool end_profile(Member *member, void *context) {
    return profiler_end(member, &((Meter *)context)->spans[member->rank]);
}

static void set_number(Json *result, const char *key, double number) {
    json_set(result, key, json_new_number(number));
}

static void report_throughput(const Meter *meter, int steps, Json *result) {
    const Engine *engine = meter->stretch.engine;
    Work work = meter->work;
    double flops = (work.product_flops + work.attention_flops) / work.seconds,
           peak = peak_flops(&engine->machine);
    machine_report(&engine->machine, result);
    json_set(result, "batch_size", json_new_integer(engine->blueprint.settings->batch_size));
    json_set(result, "max_tokens", json_new_integer(engine->max_tokens));
    json_set(result, "steps", json_new_integer(steps));
    json_set(result, "warm_steps", json_new_integer(meter->pause_at - steps));
    json_set(result, "windows", json_new_integer((int64_t)work.windows));
    json_set(result, "tokens", json_new_integer((int64_t)work.tokens));
    set_number(result, "step_milliseconds", work.seconds * 1e3 / steps);
    set_number(result, "windows_per_second", work.windows / work.seconds);
    set_number(result, "tokens_per_second", work.tokens / work.seconds);
    set_number(result, "model_flops_per_second", flops);
    set_number(result, "peak_flops_per_second", peak);
    set_number(result, "model_flop_utilisation", flops / peak);
    set_number(result, "share_waiting_for_data", meter->stretch.seconds_waiting_for_data / work.seconds);
    set_number(result, "share_waiting_for_peers", meter->stretch.seconds_meeting / work.seconds);
    json_set(result, "peak_device_bytes", json_new_integer((int64_t)engine->reserved_bytes));
    struct rusage usage;
    if (getrusage(RUSAGE_SELF, &usage) == 0)
        json_set(result, "peak_host_bytes", json_new_integer(usage.ru_maxrss * 1024));
}

static bool report_profile(Meter *meter, const char *trace, Json *result, Error *error) {
    const Engine *engine = meter->stretch.engine;
    int replicas = engine->machine.replicas;
    meter->spans = allocate((size_t)replicas, sizeof(Span *));
    bool ok = team_run(engine->team, "while profiling", begin_profile, meter, error) &&
              take_steps(meter, PROFILED_STEPS, error) &&
              team_run(engine->team, "while profiling", end_profile, meter, error) &&
              (!trace || profile_write_trace(meter->spans, replicas, trace, error));
    if (ok) {
        Json *breakdown = profile_breakdown(meter->spans, replicas, PROFILED_STEPS);
        double product_seconds = 1e-3 * PROFILED_STEPS *
                                 (json_number_or(json_get(breakdown, "linear"), 0) +
                                  json_number_or(json_get(breakdown, "linear_backward"), 0));
        set_number(result, "share_in_products", product_seconds / meter->work.seconds);
        set_number(result, "product_flops_per_second", meter->work.product_flops / product_seconds);
        json_set(result, "operation_milliseconds", breakdown);
    }
    for (int rank = 0; rank < replicas; rank++)
        arrfree(meter->spans[rank]);
    free(meter->spans);
    return ok;
}

static bool measure(Engine *engine, const Workload *workload, const char *trace, Json *result, Error *error) {
    const Settings *settings = engine->blueprint.settings;
    bool is_gpu = engine->machine.is_gpu, backbone = workload->materials.lesson.has_backbone_stage;
    int warm_steps = is_gpu ? GPU_WARM_STEPS : CPU_WARM_STEPS;
    int steps = settings->max_steps != UNSET ? settings->max_steps : is_gpu ? GPU_STEPS : CPU_STEPS;
    StepState fresh = optimizer_fresh_state(engine->machine.precision);
    if (!engine_load(engine, &(HostState){.weights = workload->materials.model.weights}, &fresh, backbone,
                     error))
        return false;
    Stage stage = backbone ? STAGE_BACKBONE : STAGE_ANSWERS;
    FeedPlan plan = training_feed_plan(engine, workload->source, stage);
    plan.max_steps = (int64_t)warm_steps + steps + PROFILED_STEPS;
    RateCurve curve = {
        .kind = SCHEDULE_CONSTANT, .peak_rate = settings->learning_rate, .max_steps = plan.max_steps};
    Meter meter = {.stretch = {.engine = engine,
                               .stage = stage,
                               .feed = feed_start(&plan, error),
                               .source = workload->source,
                               .curve = &curve,
                               .context = &meter,
                               .pauses_after = pauses_after,
                               .take_result = take_result}};
    bool ok = meter.stretch.feed && take_steps(&meter, warm_steps, error) && take_steps(&meter, steps, error);
    if (ok)
        report_throughput(&meter, steps, result);
    ok = ok && report_profile(&meter, trace, result, error);
    feed_stop(meter.stretch.feed);
    return ok;
}

Json *measure_training(const Workload *workload, const Settings *settings, const Machine *machine,
                       const char *trace, Error *error) {
    const Materials *materials = &workload->materials;
    Backend table = profiled_backend(machine->backend);
    Machine profiled = *machine;
    profiled.backend = &table;
    EnginePlan plan = {.machine = &profiled,
                       .settings = settings,
                       .model = &materials->model,
                       .lesson = settings->teacher ? &materials->lesson : NULL,
                       .training = true};
    Json *result = json_new(JSON_OBJECT);
    json_set(result, "model", json_new_string(materials->model.name));
    json_set(result, "data", json_new_string(workload->converts_text ? "converted" : "made up"));
    Engine *engine = engine_open(&plan, error);
    bool ok = engine && measure(engine, workload, trace, result, error);
    engine_close(engine);
    if (ok)
        return result;
    json_free(result);
    return NULL;
}
