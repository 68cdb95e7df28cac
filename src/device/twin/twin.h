/* Compares each operation of a device with its twin on the CPU, forward and backward.
 *
 * Both sides get the same inputs, rounded to the device's precision. Outputs start poisoned, every tensor
 * lies between guard bytes, padding rows must come back as zeros, and a NaN never passes. The tests and
 * `doctor` run the same table. The thread that owns the device calls this. */
#pragma once

#include "device/backend.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
    const char *operation; /* one of twin_operation() */
    const char *shape;     /* the case, in words */
    bool passed;
    double worst;        /* the largest error of any tensor, as a share of its bound */
    const char *problem; /* the first tensor that failed, and how; "" if none did */
} TwinResult;

typedef struct {
    const Backend *backend;
    Device *device;      /* its workspace is replaced: set it again before any later work */
    Precision precision; /* what the device was opened with */
    bool thorough;       /* every tile edge and odd size; otherwise a case or two for each operation */
    const char *only;    /* one operation's name, or NULL for all */
    double timeout_seconds;
    void *context;
    void (*report)(void *context, const TwinResult *result); /* after each case; may be NULL */
    const Backend *reference;                                /* a CPU table, or NULL for backend_cpu() */
    bool plain_relations;                                    /* "relation_loss" without tensor cores */
} TwinOptions;

typedef struct {
    int cases, failures;
} TwinTally;

/* The names, from index 0 until NULL: "convert", "embed", "linear", "activate", "attention",
 * "plain_attention", "residual_norm", "span_head", "span_loss", "relation_loss", "cosine_loss", "squares",
 * "settle_step", "adamw", "adamw_words". */
const char *twin_operation(int index);

/* A mismatch only counts in `tally`. False means that the comparison could not go on: the device failed, ran
 * out of memory or time, or `only` names nothing. It asks the driver for memory, so no collective may be in
 * flight. */
bool twin_compare(const TwinOptions *options, TwinTally *tally, Error *error);

#ifdef __cplusplus
}
#endif
