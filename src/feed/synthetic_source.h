/* Made-up windows, for timing a model without any data. */
#pragma once

#include "feed/source.h"

typedef struct {
    int vocabulary_size, type_count;
    int shortest, longest;
    bool like_squad; /* lengths cluster near 160 with a long tail, in place of being uniform */
    uint64_t seed;
} SyntheticPlan;

Source *synthetic_source_new(const SyntheticPlan *plan);
