/* Scanning UTF-8 in bulk. utf8proc does everything that needs to know the characters. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define UTF8_REPLACEMENT "\xef\xbf\xbd"
#define UTF8_HIGH_BITS 0x8080808080808080u

static inline bool utf8_continues(char byte) {
    return (byte & 0xc0) == 0x80;
}

static inline size_t utf8_ascii_prefix(const char *text, size_t length) {
    size_t at = 0;
    for (uint64_t word; at + sizeof word <= length; at += sizeof word) {
        memcpy(&word, text + at, sizeof word);
        if (word & UTF8_HIGH_BITS)
            break;
    }
    while (at < length && !(text[at] & 0x80))
        at++;
    return at;
}

/* Code points. */
static inline size_t utf8_count(const char *text, size_t length) {
    size_t count = length, at = 0;
    for (uint64_t word; at + sizeof word <= length; at += sizeof word) {
        memcpy(&word, text + at, sizeof word);
        count -= ((word & ~(word << 1) & UTF8_HIGH_BITS) >> 7) * 0x0101010101010101u >> 56;
    }
    for (; at < length; at++)
        count -= utf8_continues(text[at]);
    return count;
}

/* The most bytes, up to `limit`, that end between two characters. */
static inline size_t utf8_clip(const char *text, size_t length, size_t limit) {
    if (length <= limit)
        return length;
    while (limit > 0 && utf8_continues(text[limit]))
        limit--;
    return limit;
}
