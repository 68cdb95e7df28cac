/* The first step of encoding: rewriting the text, as the "normalizer" of tokenizer.json says. */
#pragma once

#include "base/json.h"
#include "text/aligned.h"

typedef struct Normalizer Normalizer;

/* A description that is NULL or null gives a normaliser that changes nothing. */
Normalizer *normalizer_new(const Json *description, Error *error);
void normalizer_free(Normalizer *normalizer);

bool normalizer_lowers_case(const Normalizer *normalizer);
uint64_t normalizer_hash(const Normalizer *normalizer, uint64_t seed);

/* The result is a part of `text` or of one of the buffers. */
Aligned normalize(const Normalizer *normalizer, Aligned text, AlignedBuffer buffers[2]);
