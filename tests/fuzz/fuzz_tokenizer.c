/* Tokenizer files. An input is a folder: each file is "\n@@", its name, a newline and its bytes. What comes
 * before the first file is text to encode. A tokenizer that loads must give sound tokens, and survive being
 * saved. */
#include "base/files.h"
#include "base/memory.h"
#include "text/tokenizer.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char FILE_MARK[] = "\n@@";
static char folder[] = "/dev/shm/squadtrain-fuzz-XXXXXX"; /* on a disk, most time goes in waiting */

static void require(bool condition) {
    if (!condition)
        abort();
}

static void remove_files(void) {
    for (const char *const *name = TOKENIZER_FILES; *name; name++) {
        char *path = path_join(folder, *name);
        unlink(path);
        free(path);
    }
}

static void remove_folder(void) {
    remove_files();
    rmdir(folder);
}

static void write_file(const char *part, size_t length) {
    for (const char *const *name = TOKENIZER_FILES; *name; name++) {
        size_t skipped = strlen(*name) + 1;
        if (length < skipped || memcmp(part, *name, skipped - 1) != 0)
            continue;
        char *path = path_join(folder, *name);
        FILE *file = fopen(path, "w");
        require(file && fwrite(part + skipped, 1, length - skipped, file) == length - skipped &&
                fclose(file) == 0);
        free(path);
    }
}

static const char *next_mark(const char *at, const char *end) {
    const char *mark = memmem(at, (size_t)(end - at), FILE_MARK, strlen(FILE_MARK));
    return mark ? mark : end;
}

static void check_tokens(const Tokenizer *tokenizer, const char *text, size_t length) {
    Encoder *encoder = encoder_new(tokenizer);
    Tokens tokens = encoder_encode(encoder, text, length);
    for (size_t i = 0; i < tokens.count; i++) {
        Token token = tokens.tokens[i];
        require(token.id >= 0 && token.id < tokenizer_size(tokenizer));
        require(token.start <= token.end && token.end <= length);
        const char *word = tokenizer_word_text(tokenizer, token.id);
        require(!word || *word);
    }
    encoder_free(encoder);
}

static void check_saving(const Tokenizer *tokenizer) {
    Error error = {0};
    remove_files();
    require(tokenizer_save(tokenizer, folder, &error));
    Tokenizer *again = tokenizer_load(folder, CASING_OF_MODEL, &error);
    require(again && tokenizer_fingerprint(again) == tokenizer_fingerprint(tokenizer));
    tokenizer_free(again);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static bool has_folder;
    if (!has_folder)
        require(has_folder = mkdtemp(folder) && atexit(remove_folder) == 0);
    const char *text = (const char *)data, *end = text + size, *text_end = next_mark(text, end);
    for (const char *at = text_end; at < end;) {
        const char *part = at + strlen(FILE_MARK);
        at = next_mark(part, end);
        write_file(part, (size_t)(at - part));
    }
    Error error = {0};
    Tokenizer *tokenizer = tokenizer_load(folder, CASING_OF_MODEL, &error);
    require(tokenizer ? error.status == STATUS_DONE : error.status == STATUS_BAD_INPUT);
    if (tokenizer) {
        check_tokens(tokenizer, text, (size_t)(text_end - text));
        check_saving(tokenizer);
    }
    tokenizer_free(tokenizer);
    remove_files();
    return 0;
}
