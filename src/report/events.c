/* A record is a 64-bit length, its checksum, the data and its checksum. The data use so few fields of
 * TensorFlow's Event message that they are encoded here. Numbers are little-endian, as the host's are. */
#include "report/events.h"

#include "base/containers.h"

#include <string.h>

enum { WIRE_VARINT = 0, WIRE_64_BITS = 1, WIRE_BYTES = 2, WIRE_32_BITS = 5 };
enum { EVENT_WALL_TIME = 1, EVENT_STEP = 2, EVENT_FILE_VERSION = 3, EVENT_SUMMARY = 5 };
enum { SUMMARY_VALUE = 1 };
enum { VALUE_TAG = 1, VALUE_SIMPLE = 2 };
enum { CHECKSUM_BYTES = 4, HEADER_BYTES = 8 + CHECKSUM_BYTES };

static uint32_t masked_crc32c(const void *data, size_t length) {
    const uint8_t *bytes = data;
    uint32_t crc = ~0U;
    for (size_t i = 0; i < length; i++) {
        crc ^= bytes[i];
        for (int bit = 0; bit < 8; bit++)
            crc = (crc >> 1) ^ (crc & 1 ? 0x82f63b78U : 0);
    }
    crc = ~crc;
    return ((crc >> 15) | (crc << 17)) + 0xa282ead8U;
}

static void put_varint(char **bytes, uint64_t number) {
    for (; number >= 0x80; number >>= 7)
        arrput(*bytes, (char)(number | 0x80));
    arrput(*bytes, (char)number);
}

static void put_field(char **bytes, int field, int wire, const void *data, size_t length) {
    put_varint(bytes, (uint64_t)field << 3 | (uint64_t)wire);
    if (wire == WIRE_BYTES)
        put_varint(bytes, length);
    text_append_bytes(bytes, data, length);
}

static void put_checked(char **bytes, const void *data, size_t length) {
    uint32_t checksum = masked_crc32c(data, length);
    text_append_bytes(bytes, data, length);
    text_append_bytes(bytes, (const char *)&checksum, sizeof checksum);
}

static void put_event(char **bytes, double wall_seconds, int64_t step, int field, const char *body,
                      size_t body_length) {
    char *event = NULL;
    put_field(&event, EVENT_WALL_TIME, WIRE_64_BITS, &wall_seconds, sizeof wall_seconds);
    put_varint(&event, EVENT_STEP << 3 | WIRE_VARINT);
    put_varint(&event, (uint64_t)step);
    put_field(&event, field, WIRE_BYTES, body, body_length);
    uint64_t length = arrlenu(event);
    put_checked(bytes, &length, sizeof length);
    put_checked(bytes, event, length);
    arrfree(event);
}

void events_encode_version(char **bytes, double wall_seconds) {
    static const char VERSION[] = "brain.Event:2";
    put_event(bytes, wall_seconds, 0, EVENT_FILE_VERSION, VERSION, strlen(VERSION));
}

void events_encode_scalars(char **bytes, double wall_seconds, const Json *line) {
    const char *group = json_get(line, "f1") ? "dev" : "train";
    char *summary = NULL;
    for (size_t i = 0; i < json_count(line); i++) {
        const Json *member = json_at(line, i);
        if (member->type != JSON_NUMBER || strcmp(member->key, "step") == 0)
            continue;
        char *tag = format_text("%s/%s", group, member->key), *value = NULL;
        float number = (float)member->number;
        put_field(&value, VALUE_TAG, WIRE_BYTES, tag, strlen(tag));
        put_field(&value, VALUE_SIMPLE, WIRE_32_BITS, &number, sizeof number);
        put_field(&summary, SUMMARY_VALUE, WIRE_BYTES, value, arrlenu(value));
        arrfree(value);
        free(tag);
    }
    int64_t step = (int64_t)json_number_or(json_get(line, "step"), 0);
    put_event(bytes, wall_seconds, step, EVENT_SUMMARY, summary, arrlenu(summary));
    arrfree(summary);
}

double *events_decode_times(const char *bytes, size_t length) {
    double *times = NULL;
    for (size_t at = 0; length - at >= HEADER_BYTES + CHECKSUM_BYTES;) {
        uint64_t size;
        memcpy(&size, bytes + at, sizeof size);
        if (size < 1 + sizeof(double) || size > length - at - HEADER_BYTES - CHECKSUM_BYTES)
            break;
        const char *event = bytes + at + HEADER_BYTES;
        uint32_t checksum;
        memcpy(&checksum, event + size, sizeof checksum);
        if (checksum != masked_crc32c(event, size))
            break;
        double seconds;
        memcpy(&seconds, event + 1, sizeof seconds); /* put_event() writes it first */
        if (at > 0)
            arrput(times, seconds);
        at += HEADER_BYTES + size + CHECKSUM_BYTES;
    }
    return times;
}
