#define STB_DS_IMPLEMENTATION
#include "base/containers.h"

#include <stdarg.h>

void text_append_bytes(char **text, const char *bytes, size_t length) {
    char *end = arraddnptr(*text, length + 1);
    if (length)
        memcpy(end, bytes, length);
    end[length] = '\0';
    (void)arrpop(*text);
}

void text_append(char **text, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *piece = format_text_from(format, arguments);
    va_end(arguments);
    text_append_bytes(text, piece, strlen(piece));
    free(piece);
}
