/* What a student learns from its teacher: which layers are compared, and how. Only read once made. */
#pragma once

#include "train/loaded_model.h"

typedef struct {
    const LoadedModel *teacher;
    bool has_backbone_stage;
    int *partners;     /* for each student layer, the teacher's that it imitates, or NO_LAYER */
    bool *kept_layers; /* for each teacher layer, whether it is a partner */
    int compared_layers;
    int relation_heads;
    size_t projection_count; /* [teacher's width, student's width]; 0 where none is needed */
} Lesson;

/* Refuses a pair whose vocabularies differ, or whose heads cannot be split alike. */
bool lesson_plan(Lesson *lesson, const LoadedModel *student, const LoadedModel *teacher,
                 const Settings *settings, Error *error);
void lesson_free(Lesson *lesson); /* accepts a zeroed one */

/* The projection's first values. */
void lesson_draw_projection(const Lesson *lesson, uint64_t seed, float *projection);
