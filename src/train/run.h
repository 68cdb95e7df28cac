/* A training run, from its first step or a checkpoint to its finished folder. For the main thread. */
#pragma once

#include "report/metrics.h"
#include "train/checkpoint_store.h"
#include "train/evaluate.h"
#include "train/materials.h"
#include "train/run_folder.h"

typedef struct {
    /* Given. */
    const Settings *settings;
    const Machine *machine;
    Materials *materials;
    const char *identity;
    /* The settings' texts are the command line's to write: run.ini, and the object in config.json. */
    char *(*describe)(const Settings *settings, const Settings *resolved);
    Json *(*saved_settings)(const Settings *settings, bool allow_no_answer, double null_threshold);

    RunFolder folder;
    char *run_ini;
    CheckpointStore *checkpoints;
    Metrics *metrics;
    Engine *engine;
    Neighbours *neighbours;
    Source *questions;

    Standing standing;
    double saved_at;
    float *weights;      /* as last read from the devices */
    float *best_weights; /* of keep_best */
    double seconds_waiting_for_data;
} Run;

/* `*summary` is what summary.json holds, also for a run that had already finished. */
bool run_training(Run *run, Json **summary, Error *error);
