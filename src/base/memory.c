#include "base/memory.h"

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

void out_of_memory(size_t bytes) {
    fprintf(stderr,
            "\nsquadtrain: out of host memory (%zu more bytes were needed). Free some and run it again.\n",
            bytes);
    _exit(STATUS_FAILED);
}

static size_t checked_bytes(size_t count, size_t size) {
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes))
        out_of_memory(SIZE_MAX);
    return bytes ? bytes : 1;
}

void *allocate(size_t count, size_t size) {
    size_t bytes = checked_bytes(count, size);
    void *block = calloc(1, bytes);
    if (!block)
        out_of_memory(bytes);
    return block;
}

void *reallocate(void *block, size_t count, size_t size) {
    size_t bytes = checked_bytes(count, size);
    void *moved = realloc(block, bytes);
    if (!moved)
        out_of_memory(bytes);
    return moved;
}

char *copy_bytes(const char *bytes, size_t length) {
    char *copy = reallocate(NULL, length + 1, 1);
    if (length)
        memcpy(copy, bytes, length);
    copy[length] = '\0';
    return copy;
}

char *copy_text(const char *text) {
    return copy_bytes(text, strlen(text));
}

char *format_text_from(const char *format, va_list arguments) {
    char *text;
    if (vasprintf(&text, format, arguments) < 0)
        out_of_memory(strlen(format));
    return text;
}

char *format_text(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *text = format_text_from(format, arguments);
    va_end(arguments);
    return text;
}
