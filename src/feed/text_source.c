#include "feed/text_source.h"

#include "base/containers.h"

#include <errno.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

enum { MAX_LINE_BYTES = 256 << 20, CHUNK_BYTES = 1 << 20 };

typedef struct {
    uint64_t offset;
    uint32_t length, number;
} Line;

typedef struct {
    Source source;
    char *path;
    FILE *file;
    Line *lines; /* those with text */
    Conversion *conversion;
} TextSource;

typedef struct {
    const TextSource *text;
    Converter *converter;
    char *buffer;
} Cursor;

static void *open_cursor(Source *source) {
    Cursor *cursor = allocate(1, sizeof *cursor);
    cursor->text = (TextSource *)source;
    cursor->converter = converter_new(cursor->text->conversion);
    return cursor;
}

static void close_cursor(void *opaque) {
    Cursor *cursor = opaque;
    converter_free(cursor->converter);
    arrfree(cursor->buffer);
    free(cursor);
}

static bool begin(void *opaque, int64_t epoch, size_t item, size_t *windows, Error *error) {
    (void)epoch;
    Cursor *cursor = opaque;
    const TextSource *text = cursor->text;
    Line line = text->lines[item];
    arrsetlen(cursor->buffer, line.length);
    ssize_t got = pread(fileno(text->file), cursor->buffer, line.length, (off_t)line.offset);
    if (got < 0)
        return fail_errno(error, "cannot read %s", text->path);
    if ((size_t)got != line.length)
        return fail(error, "%s became shorter during the run", text->path);
    *windows = converter_begin_paragraph(cursor->converter, cursor->buffer, line.length);
    return true;
}

static Window window(void *cursor, size_t index) {
    return converter_window(((Cursor *)cursor)->converter, index);
}

static void name_item(const Source *source, size_t item, char **text) {
    text_append(text, "line %u", ((const TextSource *)source)->lines[item].number);
}

static void destroy(Source *source) {
    TextSource *text = (TextSource *)source;
    if (text->file)
        fclose(text->file);
    conversion_free(text->conversion);
    arrfree(text->lines);
    free(text->path);
    free(text);
}

typedef struct {
    Line line;
    bool has_text;
} Scan;

static void end_line(TextSource *text, Scan *scan) {
    Line line = scan->line;
    if (scan->has_text)
        arrput(text->lines, line);
    *scan = (Scan){.line = {line.offset + line.length + 1, 0, line.number + 1}};
}

static bool scan_chunk(TextSource *text, Scan *scan, const unsigned char *bytes, size_t length,
                       Error *error) {
    for (size_t i = 0; i < length; i++) {
        if (bytes[i] == '\n') {
            end_line(text, scan);
            continue;
        }
        if (bytes[i] == '\0')
            return fail_input(error, "%s:%u: a zero byte; backbone_file must be uncompressed UTF-8 text",
                              text->path, scan->line.number);
        if (++scan->line.length > MAX_LINE_BYTES)
            return fail_input(error, "%s:%u: a line of more than %d MiB; give a paragraph a line", text->path,
                              scan->line.number, MAX_LINE_BYTES >> 20);
        scan->has_text |= bytes[i] > ' ';
    }
    return true;
}

static bool index_lines(TextSource *text, uint64_t *fingerprint, Error *error) {
    struct stat status;
    if (stat(text->path, &status) == 0 && !S_ISREG(status.st_mode))
        return fail_input(error, "%s: backbone_file must be a file, since it is read in shuffled order",
                          text->path);
    text->file = fopen(text->path, "rbe");
    if (!text->file)
        return fail_input(error, "cannot read %s: %s", text->path, strerror(errno));
    unsigned char *chunk = allocate(CHUNK_BYTES, 1);
    Scan scan = {.line.number = 1};
    bool ok = true;
    *fingerprint = 0;
    for (size_t got; ok && (got = fread(chunk, 1, CHUNK_BYTES, text->file)) > 0;) {
        *fingerprint = XXH3_64bits_withSeed(chunk, got, *fingerprint);
        ok = scan_chunk(text, &scan, chunk, got, error);
    }
    free(chunk);
    end_line(text, &scan);
    if (ok && ferror(text->file))
        return fail_errno(error, "cannot read %s", text->path);
    return ok && (arrlen(text->lines) > 0 || fail_input(error, "%s has no text", text->path));
}

Source *text_source_new(const char *path, const Tokenizer *tokenizer, const WindowSettings *windows,
                        uint64_t *fingerprint, Error *error) {
    TextSource *text = allocate(1, sizeof *text);
    text->path = copy_text(path);
    text->conversion = conversion_new(NULL, tokenizer, windows, error);
    if (!text->conversion || !index_lines(text, fingerprint, error)) {
        destroy(&text->source);
        return NULL;
    }
    text->source =
        (Source){arrlenu(text->lines), open_cursor, close_cursor, begin, window, name_item, destroy};
    return &text->source;
}
