/* SentencePiece's precompiled normaliser: a double-array trie of byte strings, and what replaces each. */
#pragma once

#include "base/error.h"
#include "text/aligned.h"

typedef struct Charsmap Charsmap;

/* Copies `bytes`. It follows every path of the trie, because lookups, ours and the library's, trust it. */
Charsmap *charsmap_new(const char *bytes, size_t length, Error *error);
void charsmap_free(Charsmap *map);

bool charsmap_keeps_printable(const Charsmap *map);

/* Appends the normalised text to `out`. */
void charsmap_apply(const Charsmap *map, Aligned text, AlignedBuffer *out);
