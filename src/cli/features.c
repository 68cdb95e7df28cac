/* squadtrain features: reads and converts data as training would, and says what came of it. */
#include "cli/commands.h"

#include "base/containers.h"
#include "base/hub.h"
#include "base/terminal.h"
#include "cli/settings.h"
#include "device/device.h"
#include "squad/survey.h"
#include "train/loaded_model.h"
#include "train/seeds.h"

#include <inttypes.h>
#include <sys/stat.h>

static size_t limit_of(int max_examples) {
    return max_examples == UNSET ? 0 : (size_t)max_examples;
}

static char *find_data(const Settings *settings, const char *name, DataPart part, Error *error) {
    char *path = hub_find_data(name, part, settings->cache_dir, error);
    struct stat data, dump;
    if (path && settings->dump && stat(path, &data) == 0 && stat(settings->dump, &dump) == 0 &&
        S_ISREG(data.st_mode) && data.st_dev == dump.st_dev && data.st_ino == dump.st_ino)
        fail_input(error, "--dump %s would overwrite the data. Name another file.", settings->dump);
    return path;
}

static Dataset *load_train(const Settings *settings, Dataset **held_out, Error *error) {
    char **paths = NULL;
    for (size_t i = 0; !error->status && i < arrlenu(settings->train_files); i++)
        arrput(paths, find_data(settings, settings->train_files[i], DATA_TRAIN, error));
    DatasetRequest request = {
        .paths = (const char *const *)paths,
        .path_count = arrlenu(paths),
        .use = settings->teacher && settings->hard_label_weight == 0 ? DATASET_UNLABELLED : DATASET_TRAIN,
        .max_examples = limit_of(settings->max_train_examples),
        .dev_fraction = settings->dev_file ? 0 : settings->dev_fraction,
        .split_seed = (uint64_t)settings->split_seed,
        .max_held_out = limit_of(settings->max_dev_examples)};
    Dataset *train = error->status ? NULL : dataset_load(&request, held_out, error);
    for (size_t i = 0; i < arrlenu(paths); i++)
        free(paths[i]);
    arrfree(paths);
    return train;
}

static Dataset *load_dev(const Settings *settings, Error *error) {
    char *path = find_data(settings, settings->dev_file, DATA_DEV, error);
    Dataset *dev = error->status
                       ? NULL
                       : dataset_load_file(path, DATASET_DEV, limit_of(settings->max_dev_examples), error);
    free(path);
    return dev;
}

static Casing casing_of(const Settings *settings) {
    return settings->lower_case == UNSET ? CASING_OF_MODEL
           : settings->lower_case        ? CASING_LOWER
                                         : CASING_KEEP;
}

static Tokenizer *load_tokenizer(Settings *settings, Error *error) {
    HubOptions options = {settings->revision, settings->cache_dir, .without_weights = true};
    HubModel model = {0};
    Tokenizer *tokenizer = NULL;
    if (hub_find_model(settings->model, &options, &model, error) &&
        settings_apply_saved(settings, model.folder, error))
        tokenizer = tokenizer_load(model.folder, casing_of(settings), error);
    hub_model_free(&model);
    return tokenizer;
}

static Json *describe(const Dataset *dataset, const Survey *survey) {
    Json *result = dataset_summary(dataset), *windows = window_counts_summary(&survey->counts, dataset);
    Json *notes = json_copy(json_get(result, "notes"));
    for (size_t i = 0; i < json_count(json_get(windows, "notes")); i++)
        json_push(notes, json_copy(json_at(json_get(windows, "notes"), i)));
    json_remove(result, "notes");
    json_remove(windows, "notes");
    for (size_t i = 0; i < json_count(windows); i++)
        json_set(result, json_at(windows, i)->key, json_copy(json_at(windows, i)));
    json_set(result, "answers_over_max_answer_length", json_new_integer((int64_t)survey->long_answers));
    json_set(result, "notes", notes);
    json_free(windows);
    return result;
}

static Json *convert(const SurveyRequest *request, Error *error) {
    Survey survey;
    dataset_warn(request->dataset);
    if (!survey_dataset(request, &survey, error))
        return NULL;
    const WindowCounts *counts = &survey.counts;
    window_counts_warn(counts, request->dataset);
    if (survey.long_answers > counts->questions / 20)
        say_warning("%" PRIu64
                    " of the answers are longer than max_answer_length (%d tokens), so no prediction "
                    "can match them. Raise it.",
                    survey.long_answers, request->max_answer_length);
    say("%" PRIu64 " questions give %" PRIu64 " windows (%" PRIu64 " with an answer) and %" PRIu64 " tokens.",
        counts->questions, counts->windows, counts->windows_with_answer, counts->tokens);
    return describe(request->dataset, &survey);
}

/* The result is the training data's, with the dev set's under "dev"; or the dev set's, if that is all. */
static Json *convert_all(SurveyRequest request, const Dataset *train, const Dataset *dev, Error *error) {
    Json *result = NULL;
    if (train) {
        request.dataset = train;
        result = convert(&request, error);
        if (!result || !dev)
            return result;
        request.dump_path = NULL;
        dataset_warn_overlap(train, dev);
    }
    request.dataset = dev;
    request.windows.max_negative_windows = ALL_NEGATIVE_WINDOWS;
    Json *dev_result = convert(&request, error);
    if (!result)
        return dev_result;
    json_set(result, "dev", dev_result);
    return result;
}

bool command_features(Settings *settings, Json **result, Error *error) {
    Tokenizer *tokenizer = load_tokenizer(settings, error);
    SurveyRequest request = {.tokenizer = tokenizer,
                             .windows = window_settings_of(settings),
                             .seed =
                                 random_derive(seed_for(settings, SEED_WINDOWS), 0), /* the first epoch's */
                             .max_answer_length = settings->max_answer_length,
                             .threads = settings->threads == UNSET ? usable_cores() : settings->threads,
                             .dump_path = settings->dump};
    Dataset *train = NULL, *dev = NULL;
    if (tokenizer && window_settings_check(&request.windows, tokenizer, error) && settings->train_files)
        train = load_train(settings, &dev, error);
    if (!error->status && settings->dev_file)
        dev = load_dev(settings, error);
    if (!error->status)
        *result = convert_all(request, train, dev, error);
    dataset_free(train);
    dataset_free(dev);
    tokenizer_free(tokenizer);
    return !error->status;
}
