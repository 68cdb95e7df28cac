/* A file or pipe as valid UTF-8 without NULs, whatever its compression and encoding. One thread owns it. */
#pragma once

#include "base/json_stream.h"

typedef struct Source Source;

/* Every failure is bad input. `path` must outlive the source. */
Source *source_open(const char *path, Error *error);
void source_close(Source *source); /* accepts NULL */

const char *source_path(const Source *source);

/* The beginning of the text, NUL-terminated; valid until the first read. */
const char *source_head(const Source *source);

/* Fills `buffer`, unless the text ends first. */
bool source_read(Source *source, char *buffer, size_t capacity, size_t *length, Error *error);

/* Reads all of it as one JSON value or many. */
bool source_stream_json(Source *source, bool (*handle)(void *user, const JsonEvent *event, Error *error),
                        void *user, Error *error);

/* Bytes so far that were not UTF-8, and were read as Windows-1252. */
size_t source_legacy_bytes(const Source *source);
