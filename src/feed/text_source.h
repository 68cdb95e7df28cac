/* A plain text file as a source, a paragraph a line. Only the lines' offsets stay in memory. */
#pragma once

#include "feed/source.h"

/* The tokenizer must outlive it. `fingerprint` gets a hash of the file. */
Source *text_source_new(const char *path, const Tokenizer *tokenizer, const WindowSettings *windows,
                        uint64_t *fingerprint, Error *error);
