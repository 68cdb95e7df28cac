/* Line plots as inline SVG that fits any width without a script. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

typedef struct {
    double x, y;
} Point;

typedef struct {
    const char *name;
    size_t run;    /* picks its colour */
    Point *points; /* an stb_ds array, ascending in x */
    bool has_mark;
    Point mark;      /* a point to ring */
    double boundary; /* if above 0, the line breaks after this x, at an upright rule */
} Series;

typedef struct {
    const char *key, *title, *x_label;
    bool by_step;   /* x is a whole number, and its axis starts at 0 */
    bool from_zero; /* so does the y axis */
    Series *series; /* an stb_ds array */
} Plot;

/* Keeps a point if it can be drawn. */
void series_add(Series *series, double x, double y);

/* Appends a <figure>, unless there are no points, and frees the plot's arrays. */
void plot_finish(Plot *plot, char **page);

/* The style sheet's colour for a run, from 0; runs beyond them all are told apart by dashes. */
enum { RUN_COLOURS = 8, RUN_DASHES = 3 };
