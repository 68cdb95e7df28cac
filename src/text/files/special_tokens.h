/* Gathers the added and special tokens that a folder may list in four files. */
#pragma once

#include "text/parts.h"

/* Puts them into the vocabulary, fills role_ids, and leaves one complete list, in the order of ids, as the
 * description's "added_tokens". `added_ids` is added_tokens.json, or NULL. */
bool gather_special_tokens(Tokenizer *tokenizer, const Json *added_ids, Error *error);

/* The text of a token that a config gives as a string or as an object, or `fallback`. */
const char *token_content(const Json *token, const char *fallback);
