/* The SentencePiece library, for C. Any number of threads may encode with one processor. */
#pragma once

#include "base/error.h"

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct Processor Processor;

Processor *processor_new(const char *model, size_t length, Error *error);
void processor_free(Processor *processor);

/* A serialised SentencePieceText, which is empty after a failure. The caller frees it. */
char *processor_encode(const Processor *processor, const char *text, size_t length, size_t *result_length);

#ifdef __cplusplus
}
#endif
