#include "text/sentencepiece/file.h"

#include "base/containers.h"
#include "text/description.h"
#include "text/steps/charsmap.h"

#include <math.h>
#include <string.h>

enum { WIRE_VARINT = 0, WIRE_64_BITS = 1, WIRE_COUNTED = 2, WIRE_32_BITS = 5 };

/* Field numbers of sentencepiece_model.proto. */
enum { MODEL_PIECE = 1, MODEL_TRAINER = 2, MODEL_NORMALIZER = 3 };
enum { PIECE_TEXT = 1, PIECE_SCORE = 2, PIECE_TYPE = 3 };
enum { TRAINER_ALGORITHM = 3, TRAINER_SPACE_AS_SUFFIX = 24, TRAINER_BYTE_FALLBACK = 35 };
enum {
    NORMALIZER_CHARSMAP = 2,
    NORMALIZER_PREFIX = 3,
    NORMALIZER_EXTRA_SPACES = 4,
    NORMALIZER_ESCAPES_SPACES = 5
};

static bool take_varint(Bytes *rest, uint64_t *value) {
    *value = 0;
    for (int shift = 0; shift < 64 && rest->length > 0; shift += 7) {
        unsigned char byte = (unsigned char)*rest->bytes++;
        rest->length--;
        *value |= (uint64_t)(byte & 0x7F) << shift;
        if (byte < 0x80)
            return true;
    }
    return false;
}

bool take_field(Bytes *message, Field *field) {
    Bytes rest = *message;
    uint64_t tag = 0, size = 0;
    if (!take_varint(&rest, &tag) ||
        tag > UINT32_MAX) /* the library would read its low bits as another field */
        return false;
    uint64_t wire = tag & 7;
    *field = (Field){.number = tag >> 3, .bytes = {rest.bytes, 0}, .is_varint = wire == WIRE_VARINT};
    if (wire == WIRE_32_BITS || wire == WIRE_64_BITS)
        size = wire == WIRE_32_BITS ? sizeof(uint32_t) : sizeof(uint64_t);
    else if ((wire != WIRE_VARINT && wire != WIRE_COUNTED) ||
             !take_varint(&rest, field->is_varint ? &field->integer : &size))
        return false;
    if (size > rest.length)
        return false;
    if (!field->is_varint)
        field->bytes = (Bytes){rest.bytes, size};
    *message = (Bytes){rest.bytes + size, rest.length - size};
    return true;
}

static bool fail_damaged(Error *error) {
    return fail_input(error, "this is not a SentencePiece model, or it is cut short; get the file again");
}

static bool read_piece(SentencePieceFile *file, Bytes message, Error *error) {
    FilePiece piece = {.type = PIECE_NORMAL};
    for (Field field; take_field(&message, &field);) {
        if (field.number == PIECE_TEXT) {
            piece.text = field.bytes;
        } else if (field.number == PIECE_SCORE && field.bytes.length == sizeof piece.score) {
            memcpy(&piece.score, field.bytes.bytes, sizeof piece.score);
        } else if (field.number == PIECE_TYPE && field.integer >= PIECE_NORMAL &&
                   field.integer <= PIECE_BYTE) {
            piece.type = (PieceType)field.integer;
            piece.type_place = (size_t)(field.bytes.bytes - file->bytes);
        }
    }
    if (message.length > 0 || piece.text.length == 0 || memchr(piece.text.bytes, 0, piece.text.length) ||
        !isfinite(piece.score))
        return fail_damaged(error);
    file->spans_words |=
        memmem(piece.text.bytes + 1, piece.text.length - 1, SPACE_MARK, strlen(SPACE_MARK)) != NULL;
    arrput(file->pieces, piece);
    return true;
}

static bool read_trainer(SentencePieceFile *file, Bytes message, Error *error) {
    for (Field field; take_field(&message, &field);) {
        if (field.number == TRAINER_ALGORITHM && field.integer != ALGORITHM_UNIGRAM &&
            field.integer != ALGORITHM_BPE)
            return fail_input(error, "the model_type \"%s\" is not supported; these work: unigram, bpe",
                              field.integer == 3   ? "word"
                              : field.integer == 4 ? "char"
                                                   : "unknown");
        if (field.number == TRAINER_SPACE_AS_SUFFIX && field.integer)
            return fail_input(error,
                              "treat_whitespace_as_suffix is not supported; train the model without it");
        if (field.number == TRAINER_ALGORITHM)
            file->algorithm = (Algorithm)field.integer;
        else if (field.number == TRAINER_BYTE_FALLBACK)
            file->byte_fallback = field.integer;
    }
    return message.length == 0 || fail_damaged(error);
}

static bool read_normalizer(SentencePieceFile *file, Bytes message, Error *error) {
    for (Field field; take_field(&message, &field);) {
        if (field.number == NORMALIZER_ESCAPES_SPACES && !field.integer)
            return fail_input(
                error, "a model without escape_whitespaces is not supported; train it with that option");
        if (field.number == NORMALIZER_PREFIX)
            file->adds_prefix = field.integer;
        else if (field.number == NORMALIZER_EXTRA_SPACES)
            file->removes_extra_spaces = field.integer;
        if (field.number != NORMALIZER_CHARSMAP)
            continue;
        file->charsmap = field.bytes;
        Charsmap *checked =
            field.bytes.length ? charsmap_new(field.bytes.bytes, field.bytes.length, error) : NULL;
        if (field.bytes.length && !checked)
            return false;
        charsmap_free(checked);
    }
    return message.length == 0 || fail_damaged(error);
}

bool sentencepiece_file_parse(SentencePieceFile *file, Error *error) {
    file->algorithm = ALGORITHM_UNIGRAM;
    file->adds_prefix = file->removes_extra_spaces = true;
    Bytes message = {file->bytes, file->length};
    bool has_normalizer = false; /* it comes last, so a file cut between two pieces lacks it */
    for (Field field; take_field(&message, &field);) {
        if ((field.number == MODEL_PIECE && !read_piece(file, field.bytes, error)) ||
            (field.number == MODEL_TRAINER && !read_trainer(file, field.bytes, error)) ||
            (field.number == MODEL_NORMALIZER && !read_normalizer(file, field.bytes, error)))
            return false;
        has_normalizer |= field.number == MODEL_NORMALIZER;
    }
    return (message.length == 0 && file->pieces && has_normalizer) || fail_damaged(error);
}

void sentencepiece_file_release(SentencePieceFile *file) {
    free(file->bytes);
    arrfree(file->pieces);
}
