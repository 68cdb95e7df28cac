#include "base/memory.h"
#include "cli/commands.h"
#include "cli/settings.h"
#include "train/run.h"

#include <stdlib.h>

static bool train(Settings *settings, const Machine *machine, Materials *materials, Json **result,
                  Error *error) {
    char *keys = settings_identity(settings);
    char *identity = format_text("%s%s", keys, materials->fingerprints);
    Run run = {.settings = settings,
               .machine = machine,
               .materials = materials,
               .identity = identity,
               .describe = settings_run_ini,
               .saved_settings = settings_saved_object};
    bool ok = run_training(&run, result, error);
    free(identity);
    free(keys);
    return ok;
}

bool command_train(Settings *settings, Json **result, Error *error) {
    Machine machine;
    Materials materials = {0};
    bool ok = machine_choose(settings, &machine, error) &&
              settings_resolve_batch(settings, machine.replicas, error) &&
              loaded_model_find(&materials.model, settings, ROLE_MODEL, error) &&
              settings_apply_saved(settings, materials.model.source.folder, error) &&
              materials_load(&materials, settings, error) &&
              train(settings, &machine, &materials, result, error);
    materials_free(&materials);
    return ok;
}
