#include "report/runs.h"

#include "base/containers.h"
#include "base/files.h"
#include "report/analysis.h"

#include <math.h>
#include <string.h>

#define SETTINGS_FILE "run.ini"
#define SUMMARY_FILE "summary.json"
#define DECISION_MARK "# this run: "

enum { LARGEST_SETTINGS_BYTES = 1 << 20 };

/* run.ini is read as it was written, not as settings: its comments hold what the run decided, and another
 * version's keys must still show. */
static Json *read_settings(char *text) {
    Json *settings = json_new(JSON_OBJECT), *entry = NULL;
    const char *section = "", *decision = NULL;
    char *position;
    for (char *line = strtok_r(text, "\r\n", &position); line; line = strtok_r(NULL, "\r\n", &position)) {
        char *equals = strchr(line, '='), *value = NULL;
        if (strncmp(line, DECISION_MARK, strlen(DECISION_MARK)) == 0) {
            decision = line + strlen(DECISION_MARK);
        } else if (*line == '[') {
            line[strcspn(line, "]")] = '\0';
            section = line + 1;
        } else if (*line == ' ' && entry) { /* a list goes on */
            value = format_text("%s %s", json_get(entry, "value")->text, line + strspn(line, " "));
        } else if (equals && *line != '#' && *line != ';') {
            const char *written = equals + 1 + strspn(equals + 1, " ");
            value = decision ? format_text("%s (%s)", written, decision) : copy_text(written);
            line[strcspn(line, " =")] = '\0';
            entry = json_new(JSON_OBJECT);
            json_set(entry, "section", json_new_string(section));
            json_set(settings, line, entry);
            decision = NULL;
        }
        if (value)
            json_set(entry, "value", json_new_string(value));
        free(value);
    }
    return settings;
}

static bool load_settings(RecordedRun *run, Error *error) {
    if (!path_is_folder(run->folder))
        return fail_input(error, "%s: no such folder. Give the output_dir of a training run.", run->folder);
    char *path = path_join(run->folder, SETTINGS_FILE), *text = NULL;
    if (path_exists(path))
        text = file_read(path, LARGEST_SETTINGS_BYTES, NULL, error);
    else
        fail_input(error, "%s has no " SETTINGS_FILE ". Give the output_dir of a training run.", run->folder);
    run->settings = text ? read_settings(text) : NULL;
    free(text);
    free(path);
    return run->settings != NULL;
}

static bool load_if_present(const char *folder, const char *name, Json **value, Error *error) {
    char *path = path_join(folder, name);
    bool ok = !path_exists(path) || (*value = json_load(path, error));
    free(path);
    return ok;
}

static bool load(RecordedRun *run, const Json *summary, Error *error) {
    run->summary = summary ? json_copy(summary) : NULL;
    if (!load_settings(run, error) || !(run->metrics = metrics_load(run->folder, error)) ||
        !(summary || load_if_present(run->folder, SUMMARY_FILE, &run->summary, error)) ||
        !load_if_present(run->folder, ANALYSIS_FILE, &run->analysis, error))
        return false;
    return json_number_or(json_get(run->analysis, "format"), 0) <= ANALYSIS_FORMAT ||
           fail_input(error, "%s is from a later version of squadtrain. Use that one.", run->folder);
}

/* Each run's path, less the folders that hold them all. */
static void name_runs(RecordedRun *runs) {
    for (size_t i = 0; i < arrlenu(runs); i++)
        runs[i].name = realpath(runs[i].folder, NULL) ?: copy_text(runs[i].folder);
    size_t shared = 0;
    for (size_t at = 0; runs[0].name[at]; at++) {
        size_t agreeing = 1;
        while (agreeing < arrlenu(runs) && runs[agreeing].name[at] == runs[0].name[at])
            agreeing++;
        if (agreeing < arrlenu(runs))
            break;
        if (runs[0].name[at] == '/')
            shared = at + 1;
    }
    for (size_t i = 0; i < arrlenu(runs); i++)
        memmove(runs[i].name, runs[i].name + shared, strlen(runs[i].name + shared) + 1);
}

RecordedRun *runs_load(const char *const *folders, size_t count, const Json *summary, Error *error) {
    RecordedRun *runs = NULL;
    bool ok = count > 0 || fail_input(error, "give the output_dir of at least one training run");
    for (size_t i = 0; ok && i < count; i++) {
        arrput(runs, (RecordedRun){.folder = copy_text(folders[i])});
        ok = load(&runs[i], summary, error);
    }
    if (!ok) {
        runs_free(runs);
        return NULL;
    }
    name_runs(runs);
    return runs;
}

void runs_free(RecordedRun *runs) {
    for (size_t i = 0; i < arrlenu(runs); i++) {
        free(runs[i].folder);
        free(runs[i].name);
        json_free(runs[i].settings);
        json_free(runs[i].metrics);
        json_free(runs[i].summary);
        json_free(runs[i].analysis);
    }
    arrfree(runs);
}

const char *run_setting(const RecordedRun *run, const char *key) {
    return json_string_or(json_get(json_get(run->settings, key), "value"), "");
}

double run_result(const RecordedRun *run, const char *key) {
    return json_number_or(json_get(run->summary, key), NAN);
}

double run_last_step(const RecordedRun *run) {
    size_t lines = json_count(run->metrics);
    double logged = lines ? json_number_or(json_get(json_at(run->metrics, lines - 1), "step"), 0) : 0;
    return json_number_or(json_get(run->summary, "steps"), logged);
}

double run_stage_boundary(const RecordedRun *run) {
    double step = 0;
    for (size_t i = 0; i < json_count(run->metrics); i++) {
        const Json *line = json_at(run->metrics, i);
        if (json_get(line, "teacher_loss"))
            return step;
        if (json_get(line, "attention_loss") || json_get(line, "value_loss") || json_get(line, "hidden_loss"))
            step = json_number_or(json_get(line, "step"), 0);
    }
    return 0;
}

const char **runs_differing_keys(const RecordedRun *runs) {
    const char **keys = NULL;
    for (size_t r = 0; r < arrlenu(runs); r++) {
        for (size_t k = 0; k < json_count(runs[r].settings); k++) {
            const char *key = json_at(runs[r].settings, k)->key;
            bool seen = false, differs = false;
            for (size_t other = 0; other < arrlenu(runs) && !seen; other++) {
                seen = other < r && json_get(runs[other].settings, key);
                differs |= strcmp(run_setting(&runs[other], key), run_setting(&runs[r], key)) != 0;
            }
            if (differs && !seen && strcmp(key, "output_dir") != 0)
                arrput(keys, key);
        }
    }
    return keys;
}
