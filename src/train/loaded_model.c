#include "train/loaded_model.h"

#include "base/memory.h"
#include "model/weights.h"

#include <stdlib.h>

static HubOptions hub_options(const Settings *settings, Role role) {
    return (HubOptions){.revision = role == ROLE_MODEL ? settings->revision : NULL,
                        .cache_dir = settings->cache_dir};
}

ArchitectureChanges architecture_changes_of(const Settings *settings) {
    return (ArchitectureChanges){settings->layers == UNSET ? 0 : settings->layers, settings->dropout};
}

bool loaded_model_find(LoadedModel *model, const Settings *settings, Role role, Error *error) {
    *model = (LoadedModel){.name = role == ROLE_MODEL ? settings->model : settings->teacher};
    HubOptions options = hub_options(settings, role);
    options.without_weights = true;
    ArchitectureChanges changes =
        role == ROLE_MODEL ? architecture_changes_of(settings) : ARCHITECTURE_UNCHANGED;
    if (!hub_find_model(model->name, &options, &model->source, error))
        return false;
    model->architecture = architecture_load(model->source.folder, changes, error);
    if (!model->architecture)
        return false;
    model->layout = layout_create(model->architecture);
    return true;
}

Casing casing_of(const Settings *settings) {
    if (settings->lower_case == UNSET)
        return CASING_OF_MODEL;
    return settings->lower_case ? CASING_LOWER : CASING_KEEP;
}

WindowSettings window_settings_of(const Settings *settings) {
    return (WindowSettings){
        .max_seq_length = settings->max_seq_length,
        .max_query_length = settings->max_query_length,
        .doc_stride = settings->doc_stride,
        .doc_overlap = settings->doc_overlap == UNSET ? NO_OVERLAP_GIVEN : settings->doc_overlap,
        .max_negative_windows =
            settings->max_negative_windows == UNSET ? ALL_NEGATIVE_WINDOWS : settings->max_negative_windows};
}

bool loaded_model_read_tokenizer(LoadedModel *model, const char *folder, const Settings *settings,
                                 Error *error) {
    model->tokenizer = tokenizer_load(folder, casing_of(settings), error);
    WindowSettings windows = window_settings_of(settings);
    return model->tokenizer &&
           architecture_check_input(model->architecture, tokenizer_size(model->tokenizer),
                                    tokenizer_template(model->tokenizer)->context_type + 1,
                                    settings->max_seq_length, error) &&
           window_settings_check(&windows, model->tokenizer, error);
}

bool loaded_model_read_weights(LoadedModel *model, const Settings *settings, Role role, Error *error) {
    uint64_t seed = (uint64_t)settings->seed;
    if (role == ROLE_MODEL && settings->random_init) {
        model->weights = allocate(model->layout->count, sizeof *model->weights);
        weights_randomize(model->architecture, model->layout, seed, model->weights);
        model->fresh_head = true;
        return true;
    }
    HubOptions options = hub_options(settings, role);
    options.revision = model->source.commit;
    HubModel complete = {0};
    bool ok = hub_find_model(model->name, &options, &complete, error);
    if (ok) {
        model->weights = allocate(model->layout->count, sizeof *model->weights);
        ok = weights_load(complete.folder, model->architecture, model->layout, seed, model->weights,
                          &model->fresh_head, error);
    }
    hub_model_free(&complete);
    return ok;
}

void loaded_model_free(LoadedModel *model) {
    free(model->weights);
    tokenizer_free(model->tokenizer);
    layout_free(model->layout);
    architecture_free(model->architecture);
    hub_model_free(&model->source);
}
