#define STB_DS_IMPLEMENTATION
#include "base/containers.h"

#include <stdarg.h>
#include <stdio.h>

void text_append_bytes(char **text, const char *bytes, size_t length) {
    char *end = arraddnptr(*text, length + 1);
    if (length)
        memcpy(end, bytes, length);
    end[length] = '\0';
    (void)arrpop(*text);
}

void text_append(char **text, const char *format, ...) {
    char *piece;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&piece, format, arguments);
    va_end(arguments);
    if (length < 0)
        out_of_memory(strlen(format));
    text_append_bytes(text, piece, (size_t)length);
    free(piece);
}
