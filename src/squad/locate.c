/* Tools count offsets in different units, so a wrong one is first read in each of the others. Failing that,
 * the nearest occurrence wins, and a whole word beats a part of one. Letter case and the kind of white space
 * count only while they leave a match. */
#include "squad/locate.h"

#include "base/containers.h"
#include "squad/spaces.h"

typedef enum { CODE_POINTS, UTF16_UNITS, BYTES, CRLF_AS_ONE, LF_AS_TWO, UNIT_KINDS } Unit;

enum { MARK_BYTES = 256, FIRST_RADIUS = 64, TYPO_BYTES = 2, MATCH_COST = 32 };

/* A search may always read this far. Beyond, all searches share an allowance, so that many wrong answers on
 * one huge context cannot take quadratic time. */
enum { OWN_ALLOWANCE = 16 << 10, ALLOWANCE_PER_CONTEXT_BYTE = 16 };
static const int64_t SHARED_ALLOWANCE = (int64_t)2 << 30;
static const size_t NOWHERE = SIZE_MAX;

typedef struct {
    size_t units[UNIT_KINDS];
} Mark;

struct Locator {
    const char *text;
    size_t length, ascii_prefix;
    Mark *marks;  /* the units before every MARK_BYTES-th byte; empty until needed, as `folded` is */
    char *folded; /* the context through fold() */
    char *folded_answer;
    size_t votes[UNIT_KINDS]; /* the wrong offsets that each unit has explained */
    int64_t allowance;
};

Locator *locator_new(void) {
    Locator *locator = allocate(1, sizeof *locator);
    locator->allowance = SHARED_ALLOWANCE;
    return locator;
}

void locator_free(Locator *locator) {
    arrfree(locator->marks);
    arrfree(locator->folded);
    arrfree(locator->folded_answer);
    free(locator);
}

static void set_context(Locator *locator, const Context *context) {
    if (locator->text == context->text)
        return;
    locator->text = context->text;
    locator->length = context->length;
    locator->ascii_prefix = utf8_ascii_prefix(context->text, context->length);
    locator->allowance += (int64_t)context->length * ALLOWANCE_PER_CONTEXT_BYTE;
    array_clear(locator->marks);
    array_clear(locator->folded);
}

static size_t units_of_byte(const char *text, size_t at, Unit unit) {
    size_t code_points = !utf8_continues(text[at]);
    switch (unit) {
    case UTF16_UNITS:
        return code_points + ((unsigned char)text[at] >= 0xf0);
    case BYTES:
        return 1;
    case CRLF_AS_ONE:
        return code_points - (text[at] == '\n' && at > 0 && text[at - 1] == '\r');
    case LF_AS_TWO:
        return code_points + (text[at] == '\n');
    default:
        return code_points;
    }
}

static void make_marks(Locator *locator) {
    if (arrlen(locator->marks) > 0)
        return;
    Mark mark = {0};
    arrput(locator->marks, mark);
    for (size_t at = 0; at + MARK_BYTES <= locator->length; at += MARK_BYTES) {
        const char *block = locator->text + at;
        bool plain = utf8_ascii_prefix(block, MARK_BYTES) == MARK_BYTES && !memchr(block, '\n', MARK_BYTES);
        for (Unit unit = 0; unit < UNIT_KINDS; unit++) {
            mark.units[unit] += plain ? MARK_BYTES : 0;
            for (size_t i = 0; !plain && i < MARK_BYTES; i++)
                mark.units[unit] += units_of_byte(locator->text, at + i, unit);
        }
        arrput(locator->marks, mark);
    }
}

/* The byte at an offset, or the context's end. */
static size_t byte_at(Locator *locator, Unit unit, size_t offset) {
    if (unit == CODE_POINTS && offset <= locator->ascii_prefix)
        return offset;
    size_t at = 0, counted = 0;
    if (offset > 4 * MARK_BYTES) {
        make_marks(locator);
        size_t low = 0, high = arrlenu(locator->marks);
        while (high - low > 1) {
            size_t middle = (low + high) / 2;
            *(locator->marks[middle].units[unit] <= offset ? &low : &high) = middle;
        }
        at = low * MARK_BYTES;
        counted = locator->marks[low].units[unit];
    }
    for (; at < locator->length; at++)
        if ((counted += units_of_byte(locator->text, at, unit)) > offset)
            break;
    return at;
}

size_t locator_code_points(Locator *locator, const Context *context, size_t offset) {
    set_context(locator, context);
    make_marks(locator);
    size_t mark = offset / MARK_BYTES;
    return locator->marks[mark].units[CODE_POINTS] +
           utf8_count(locator->text + mark * MARK_BYTES, offset % MARK_BYTES);
}

/* Lower case and plain spaces, wherever that keeps a character's length, so that offsets carry over. */
static void fold(char **folded, const char *text, size_t length) {
    array_clear(*folded);
    text_append_bytes(folded, text, length);
    for (size_t at = 0; at < length;) {
        size_t begin = at;
        int32_t code = next_code(text, length, &at);
        uint8_t bytes[4];
        size_t size = (size_t)utf8proc_encode_char(is_space(code) ? ' ' : utf8proc_tolower(code), bytes);
        if (size == at - begin)
            memcpy(*folded + begin, bytes, size);
    }
}

typedef struct {
    const char *haystack, *needle;
    size_t length; /* of the needle */
} Search;

static Search folded_search(Locator *locator, const Search *exact) {
    if (arrlen(locator->folded) == 0)
        fold(&locator->folded, locator->text, locator->length);
    fold(&locator->folded_answer, exact->needle, exact->length);
    return (Search){locator->folded, locator->folded_answer, exact->length};
}

static bool matches_at(const Locator *locator, const Search *search, size_t at) {
    return at + search->length <= locator->length &&
           memcmp(search->haystack + at, search->needle, search->length) == 0;
}

/* Scripts from Thai on include those written without spaces, where any place may be a word's edge. */
static bool is_word_character(const Locator *locator, size_t at) {
    enum { THAI = 0xe00 };
    int32_t code = next_code(locator->text, locator->length, &at);
    utf8proc_category_t category = utf8proc_category(code);
    return code < THAI && category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NO;
}

static bool splits_word(const Locator *locator, size_t at) {
    return at > 0 && at < locator->length && is_word_character(locator, at) &&
           is_word_character(locator, utf8_clip(locator->text, at, at - 1));
}

typedef struct {
    size_t at, distance, count;
} Nearest;

static void consider(Nearest *nearest, size_t at, size_t target) {
    size_t distance = at > target ? at - target : target - at;
    if (nearest->count++ == 0 || distance < nearest->distance) {
        nearest->at = at;
        nearest->distance = distance;
    }
}

/* Looks ever further around `target`, until `enough` whole words match. */
static Nearest find_nearest(Locator *locator, const Search *search, size_t target, size_t enough) {
    int64_t own = OWN_ALLOWANCE + 8 * (int64_t)search->length, left = own + locator->allowance;
    Nearest whole = {0}, part = {0};
    for (size_t radius = FIRST_RADIUS; left > 0; radius *= 4) {
        size_t from = target > radius ? target - radius : 0, to = target + radius + search->length;
        to = to < locator->length ? to : locator->length;
        left -= (int64_t)(to - from);
        whole.count = part.count = 0;
        for (size_t at = from; at < to && (left > 0 || whole.count + part.count == 0); at++) {
            const char *match = memmem(search->haystack + at, to - at, search->needle, search->length);
            if (!match)
                break;
            at = (size_t)(match - search->haystack);
            left -= MATCH_COST + (int64_t)search->length;
            consider(splits_word(locator, at) || splits_word(locator, at + search->length) ? &part : &whole,
                     at, target);
        }
        if (whole.count >= enough || (from == 0 && to == locator->length))
            break;
    }
    if (left < locator->allowance)
        locator->allowance = left > 0 ? left : 0;
    bool part_is_meant =
        enough == 1 && part.count > 0 && part.distance <= TYPO_BYTES && part.distance < whole.distance;
    return whole.count > 0 && !part_is_meant ? whole : part;
}

static Unit likeliest_unit(const Locator *locator) {
    Unit likeliest = CODE_POINTS;
    for (Unit unit = 0; unit < UNIT_KINDS; unit++)
        if (locator->votes[unit] > locator->votes[likeliest])
            likeliest = unit;
    return likeliest;
}

/* `lead` is the bytes of space before the answer's text, which the offset may or may not count. */
static size_t match_in_unit(Locator *locator, const Search *search, Unit unit, size_t start, size_t lead) {
    size_t at = byte_at(locator, unit, start);
    return matches_at(locator, search, at + lead) ? at + lead
           : matches_at(locator, search, at)      ? at
                                                  : NOWHERE;
}

static size_t match_in_any_unit(Locator *locator, const Search *search, size_t start, size_t lead) {
    size_t best = NOWHERE, best_votes = 0;
    for (Unit unit = 0; unit < UNIT_KINDS; unit++) {
        size_t at = match_in_unit(locator, search, unit, start, lead);
        if (at != NOWHERE && ++locator->votes[unit] > best_votes) {
            best = at;
            best_votes = locator->votes[unit];
        }
    }
    return best;
}

static size_t repair(Locator *locator, const Search *exact, size_t start, size_t lead) {
    size_t at = match_in_any_unit(locator, exact, start, lead);
    if (at != NOWHERE)
        return at;
    Search folded = folded_search(locator, exact);
    at = match_in_unit(locator, &folded, likeliest_unit(locator), start, lead);
    if (at != NOWHERE)
        return at;
    size_t target = byte_at(locator, likeliest_unit(locator), start);
    Nearest nearest = find_nearest(locator, exact, target, 1);
    if (nearest.count == 0)
        nearest = find_nearest(locator, &folded, target, 1);
    return nearest.count > 0 ? nearest.at : NOWHERE;
}

static Nearest find_first(Locator *locator, const Search *exact) {
    Nearest first = find_nearest(locator, exact, 0, 2);
    if (first.count > 0)
        return first;
    Search folded = folded_search(locator, exact);
    return find_nearest(locator, &folded, 0, 2);
}

Location locator_find(Locator *locator, const Context *context, const char *text, size_t length,
                      int32_t start) {
    size_t lead = leading_space(text, length), at = NOWHERE;
    Search as_given = {context->text, text, length};
    Search trimmed = {context->text, text + lead, without_trailing_space(text + lead, length - lead)};
    Location location = {0};
    if (trimmed.length == 0 || trimmed.length > context->length)
        return location;
    set_context(locator, context);
    if (start >= 0) {
        at = byte_at(locator, CODE_POINTS, (size_t)start);
        location.repaired = !matches_at(locator, &as_given, at);
        at = location.repaired ? repair(locator, &trimmed, (size_t)start, lead) : at + lead;
    } else {
        Nearest first = find_first(locator, &trimmed);
        at = first.count > 0 ? first.at : NOWHERE;
        location.repaired = start != NO_START;
        location.guessed = first.count > 1;
    }
    if (at == NOWHERE)
        return (Location){0};
    location.found = true;
    location.begin = (uint32_t)at;
    location.end = (uint32_t)(at + trimmed.length);
    return location;
}
