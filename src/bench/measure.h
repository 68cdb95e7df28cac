/* Times real training steps: conversion, copies, passes, collectives and the update. */
#pragma once

#include "bench/workload.h"
#include "train/machine.h"

/* The result for one number of replicas; the caller frees it. `trace` may be NULL. */
Json *measure_training(const Workload *workload, const Settings *settings, const Machine *machine,
                       const char *trace, Error *error);
