/* Growing arrays and maps: stb_ds, with checked allocation. Include this, never stb_ds.h itself.
 *
 * A lookup writes to its map, and creating a map changes a global seed: maps belong to the main thread. */
#pragma once

#include "base/memory.h"

#include <stdlib.h>

#define STBDS_REALLOC(context, block, size) reallocate(block, size, 1)
#define STBDS_FREE(context, block) free(block)
#include <stb/stb_ds.h>

/* Appends to a char array that stays NUL-terminated; arrlen() does not count the NUL. */
void text_append(char **text, const char *format, ...) PRINTF_LIKE(2);
void text_append_bytes(char **text, const char *bytes, size_t length);
