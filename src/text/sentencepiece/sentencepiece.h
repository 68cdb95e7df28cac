/* A SentencePiece .model file, run by the library, with the ids that a model family gives its pieces. */
#pragma once

#include "text/parts.h"

extern const SubwordKind SENTENCEPIECE;

/* A reader like those of sources.h. `name` is the file's, and outlives the tokenizer. */
bool sentencepiece_read(Tokenizer *tokenizer, const char *path, const char *name, Error *error);

/* These take a tokenizer of this kind. */
bool sentencepiece_save(const Tokenizer *tokenizer, const char *folder, Error *error);
Json *sentencepiece_settings(const Tokenizer *tokenizer); /* for OWN_CONFIG_KEY */
