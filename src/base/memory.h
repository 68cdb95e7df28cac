/* Host memory. Every allocation is checked here, in one place.
 *
 * stb_ds cannot report a failed allocation, so running out of host memory prints one line and ends the
 * process with status 1. Files are only ever replaced by a rename, so that loses nothing stored.
 * Release everything with free(). */
#pragma once

#include "base/error.h"

#include <stdarg.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

void *allocate(size_t count, size_t size) __attribute__((malloc, returns_nonnull)); /* zeroed */
void *reallocate(void *block, size_t count, size_t size) __attribute__((returns_nonnull));
char *copy_text(const char *text) __attribute__((returns_nonnull));
char *copy_bytes(const char *bytes, size_t length) __attribute__((returns_nonnull)); /* adds a NUL */
char *format_text(const char *format, ...) PRINTF_LIKE(1) __attribute__((returns_nonnull));
char *format_text_from(const char *format, va_list arguments) __attribute__((returns_nonnull));

/* For allocations that a library made. */
void out_of_memory(size_t bytes) __attribute__((noreturn));

#ifdef __cplusplus
}
#endif
