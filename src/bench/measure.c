#include "bench/measure.h"

#include "base/clock.h"
#include "bench/figures.h"
#include "train/evaluate.h"
#include "train/steps.h"

enum { GPU_STEPS = 50, CPU_STEPS = 10, GPU_WARM_STEPS = 5, CPU_WARM_STEPS = 1, PROFILED_STEPS = 2 };

typedef struct {
    Stretch stretch;
    int64_t pause_at;
    Volume volume;
} Meter;

static bool pauses_after(void *context, const Step *step, int64_t number) {
    (void)step;
    return number == ((const Meter *)context)->pause_at;
}

static bool take_result(void *context, const StepResult *result, Error *error) {
    (void)error;
    volume_add(&((Meter *)context)->volume, result->step);
    return true;
}

static bool take_steps(Meter *meter, int steps, Work *work, Error *error) {
    meter->pause_at += steps;
    meter->volume = (Volume){0};
    meter->stretch.seconds_waiting_for_data = meter->stretch.seconds_meeting = 0;
    double began = clock_seconds();
    bool ok = run_steps(&meter->stretch, error);
    *work = (Work){meter->volume, clock_seconds() - began};
    return ok;
}

static bool take_profiled_steps(void *context, Work *work, Error *error) {
    return take_steps(context, PROFILED_STEPS, work, error);
}

static bool measure_training(Engine *engine, const Workload *workload, const char *trace, Json *result,
                             Error *error) {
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
    Work work;
    bool ok = meter.stretch.feed && take_steps(&meter, warm_steps, &work, error) &&
              take_steps(&meter, steps, &work, error);
    if (ok) {
        report_work(engine, &work, result);
        json_set(result, "batch_size", json_new_integer(settings->batch_size));
        json_set(result, "warm_steps", json_new_integer(warm_steps));
        set_figure(result, "share_waiting_for_data", meter.stretch.seconds_waiting_for_data / work.seconds);
        set_figure(result, "share_waiting_for_peers", meter.stretch.seconds_meeting / work.seconds);
    }
    ok = ok && report_profile(engine, take_profiled_steps, &meter, trace, result, error);
    feed_stop(meter.stretch.feed);
    return ok;
}

typedef struct {
    Engine *engine;
    EvaluationPlan plan;
} Exam;

static bool answer_all(void *context, Work *work, Error *error) {
    Exam *exam = context;
    Evaluation evaluation;
    bool ok = evaluate(exam->engine, &exam->plan, &evaluation, error);
    *work = (Work){evaluation.volume, evaluation.seconds};
    evaluation_free(&evaluation);
    return ok;
}

static bool measure_prediction(Engine *engine, const Workload *workload, const char *trace, Json *result,
                               Error *error) {
    const Materials *materials = &workload->materials;
    Exam exam = {engine, {.dataset = materials->dev, .allow_no_answer = materials->allow_no_answer}};
    Work work;
    if (!engine_load(engine, &(HostState){.weights = materials->model.weights}, NULL, false, error) ||
        !answer_all(&exam, &work, error))
        return false;
    report_work(engine, &work, result);
    return report_profile(engine, answer_all, &exam, trace, result, error);
}

Json *measure(const Workload *workload, const Settings *settings, const Machine *machine, const char *trace,
              Error *error) {
    const Materials *materials = &workload->materials;
    Backend table = profiled_backend(machine->backend);
    Machine profiled = *machine;
    profiled.backend = &table;
    EnginePlan plan = {.machine = &profiled,
                       .settings = settings,
                       .model = &materials->model,
                       .lesson = settings->teacher && !settings->predict ? &materials->lesson : NULL,
                       .training = !settings->predict};
    Json *result = json_new(JSON_OBJECT);
    json_set(result, "model", json_new_string(materials->model.name));
    json_set(result, "data", json_new_string(workload->converts_text ? "converted" : "made up"));
    Engine *engine = engine_open(&plan, error);
    bool ok = engine && (settings->predict ? measure_prediction : measure_training)(engine, workload, trace,
                                                                                    result, error);
    engine_close(engine);
    if (ok)
        return result;
    json_free(result);
    return NULL;
}
