/* Tokenizers for tests: the committed ones, and ones written on the spot. */
#pragma once

#include "text/tokenizer.h"

#define TOKENIZER_FIXTURES "tests/fixtures/tokenizers"

extern const char *const TOKENIZER_FIXTURE_NAMES[]; /* ends in NULL */

Tokenizer *must_load_tokenizer(const char *folder, Casing casing);
Tokenizer *load_tokenizer_fixture(const char *name);

/* A new folder with these files: a name, then its text, and so on up to a NULL. In a .json file ' stands for
 * ". */
char *tokenizer_folder_with(const char *name, ...);
void remove_tokenizer_folder(char *folder);

/* Insists on these spellings, each followed by a space. */
void assert_spelled(const Tokenizer *tokenizer, const char *text, const char *spellings);
