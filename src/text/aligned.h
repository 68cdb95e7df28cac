/* Valid UTF-8 in which each byte remembers the characters of the source that it came from.
 *
 * Normalising rewrites one such text into another, so offsets survive any chain of steps. */
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef struct {
    uint32_t start, end;
} Span;

/* A part of an AlignedBuffer. READ_AHEAD bytes past its end may be read, whatever they hold. */
typedef struct {
    const char *bytes;
    const Span *spans;
    size_t length;
} Aligned;

enum { READ_AHEAD = 32 };

/* Compilers vectorise a loop of fixed length, so a buffer is written in blocks that may pass its end. */
enum { VECTOR_BLOCK = 16 };

/* Zeroed, it is empty. */
typedef struct {
    char *bytes;
    Span *spans;
    size_t length, capacity;
} AlignedBuffer;

static inline Aligned aligned_slice(Aligned text, size_t begin, size_t end) {
    return (Aligned){text.bytes + begin, text.spans + begin, end - begin};
}

/* The source of the bytes from `begin` to `end`, of which there is at least one. */
static inline Span aligned_span(Aligned text, size_t begin, size_t end) {
    return (Span){text.spans[begin].start, text.spans[end - 1].end};
}

static inline Aligned aligned_text(const AlignedBuffer *buffer) {
    return (Aligned){buffer->bytes, buffer->spans, buffer->length};
}

/* Fills the buffer with a source of any bytes. */
Aligned aligned_read_source(AlignedBuffer *buffer, const char *source, size_t length);

void aligned_clear(AlignedBuffer *buffer);
void aligned_copy(AlignedBuffer *buffer, Aligned text, size_t begin, size_t end);
void aligned_put(AlignedBuffer *buffer, const char *bytes, size_t length, Span span);
void aligned_put_char(AlignedBuffer *buffer, uint32_t code, Span span);
void aligned_release(AlignedBuffer *buffer);
