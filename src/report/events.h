/* TensorBoard's event files: framed records, each a protocol buffer with one step's scalars. */
#pragma once

#include "base/json.h"

/* Both append a record to an stb_ds array. A file starts with the version. */
void events_encode_version(char **bytes, double wall_seconds);
void events_encode_scalars(char **bytes, double wall_seconds, const Json *line);

/* The times of a file's records after the version, up to the first damaged one: an stb_ds array. */
double *events_decode_times(const char *bytes, size_t length);
