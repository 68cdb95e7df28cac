/* The protocol buffers of SentencePiece. Its library does not show a model's normaliser or its kinds of
 * piece, which are needed to check the file and to describe it for transformers. */
#pragma once

#include "base/error.h"

#include <stddef.h>
#include <stdint.h>

typedef struct {
    const char *bytes;
    size_t length;
} Bytes;

typedef struct {
    uint64_t number;
    uint64_t integer; /* a varint */
    Bytes bytes;      /* the value as it is stored, of any type */
    bool is_varint;
} Field;

/* Takes a field off the front of a message. At a damaged one it returns false with bytes left. */
bool take_field(Bytes *message, Field *field);

typedef enum {
    PIECE_NORMAL = 1,
    PIECE_UNKNOWN,
    PIECE_CONTROL,
    PIECE_USER_DEFINED,
    PIECE_UNUSED,
    PIECE_BYTE
} PieceType;
typedef enum { ALGORITHM_UNIGRAM = 1, ALGORITHM_BPE } Algorithm;

typedef struct {
    Bytes text;
    float score;
    PieceType type;
    size_t type_place; /* of the byte in the file that holds the type, or 0 */
} FilePiece;

typedef struct {
    char *bytes;
    size_t length;
    FilePiece *pieces; /* an stb_ds array */
    Algorithm algorithm;
    Bytes charsmap;
    bool byte_fallback, adds_prefix, removes_extra_spaces;
    bool spans_words; /* a piece has a space inside it */
} SentencePieceFile;

/* Fills in the rest from `bytes` and `length`. */
bool sentencepiece_file_parse(SentencePieceFile *file, Error *error);
void sentencepiece_file_release(SentencePieceFile *file);
