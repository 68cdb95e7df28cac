/* The shape of an encoder, read from a Hugging Face config.json. Once built it is only read, by any thread.
 */
#pragma once

#include "base/json.h"
#include "device/backend.h"

typedef struct Family Family; /* model/family.h */

typedef struct {
    const Family *family;
    int layers;        /* that are used */
    int stored_layers; /* that the folder has */
    int width, heads, inner_width;
    int embedding_width; /* where it differs from `width`, a projection follows the embeddings */
    int vocabulary_size; /* rows of the word table */
    int position_count;  /* rows of the position table */
    int position_offset; /* the row of a window's first token */
    int type_count;      /* 0 for a model without token types */
    int padding_id;      /* as in PyTorch, this word row gets no gradient; -1 for none */
    Activation activation;
    float norm_epsilon;
    double hidden_dropout, attention_dropout;
    double head_dropout; /* before the span head */
    double initial_deviation;
    bool starts_sinusoidal; /* a new position table holds sines and cosines; it is learned all the same */
    char *name;             /* for messages: the folder */
    Json *config;           /* as read; its "squadtrain" member holds the settings saved with the model */
} Architecture;

typedef struct {
    int layers;     /* keep this many, evenly spread; 0 for all */
    double dropout; /* replaces every dropout of the model; negative to keep them */
} ArchitectureChanges;

#define ARCHITECTURE_UNCHANGED ((ArchitectureChanges){.layers = 0, .dropout = -1})

typedef struct {
    int layers, width, heads, inner_width, vocabulary_size, position_count;
} ArchitectureSizes;

/* Each refuses, as bad input and by name, whatever the model code would not compute exactly. */
Architecture *architecture_load(const char *folder, ArchitectureChanges changes, Error *error);
Architecture *architecture_from_config(const Json *config, const char *name, ArchitectureChanges changes,
                                       Error *error);
Architecture *architecture_from_sizes(ArchitectureSizes sizes, ArchitectureChanges changes,
                                      Error *error); /* a BERT */
void architecture_free(Architecture *architecture);  /* accepts NULL */

/* `token_count` is one more than the tokenizer's largest id; `type_count` is 2 if it marks the context with
 * type 1, else 1. */
bool architecture_check_input(const Architecture *architecture, int token_count, int type_count,
                              int max_seq_length, Error *error);

/* The config.json of an exported model, with `settings` (may be NULL) as its "squadtrain" member. */
Json *architecture_export_config(const Architecture *architecture, const Json *settings);

const char *architecture_family_name(const Architecture *architecture); /* such as "RoBERTa" */

/* Which of `among` layers stands for layer `index` of `count`, all counted from 0. It picks the layers that
 * `layers` keeps, and a student layer's partner in the teacher. */
static inline int spread_layer(int index, int count, int among) {
    return ((index + 1) * among + count - 1) / count - 1;
}
