#include "base/containers.h"
#include "base/json.h"
#include "base/json_stream.h"
#include "base/wrong_file.h"

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

static Json *parse(const char *text) {
    Error error = {0};
    Json *value = json_parse(text, strlen(text), "x.json", &error);
    assert_string_equal(error.message, "");
    return value;
}

static void assert_formats_as(Json *value, bool indented, const char *expected) {
    char *text = json_format(value, indented);
    assert_string_equal(text, expected);
    free(text);
    json_free(value);
}

static void assert_refused(const char *text, const char *beginning) {
    Error error = {0};
    assert_null(json_parse(text, strlen(text), "x.json", &error));
    assert_int_equal(error.status, STATUS_BAD_INPUT);
    error.message[strlen(beginning)] = '\0';
    assert_string_equal(error.message, beginning);
}

static void values_survive_a_round_trip(void **state) {
    (void)state;
    const char *text =
        "{\"a\": [1, 1.50, -2e-05, true, null], \"b\": {}, \"c\": \"é\\n\\\"\\u0000\\u001b\\u009b\"}\n";
    Json *value = parse(text);
    assert_true(json_number_or(json_at(json_get(value, "a"), 2), 0) == -2e-5);
    assert_int_equal(json_get(value, "c")->length, 8);
    assert_null(json_get(json_at(json_get(value, "missing"), 3), "deeper"));
    assert_formats_as(json_copy(value), false, text);
    json_free(value);
}

static void members_are_replaced_and_removed(void **state) {
    (void)state;
    Json *value = parse("{\"a\": 1, \"b\": 2, \"a\": 3}");
    assert_true(json_number_or(json_get(value, "a"), 0) == 3);
    json_remove(value, "a");
    json_set(value, "b", json_new_number(0.1));
    json_set(value, "c", json_new_number(2));
    json_set(value, "d", json_new_number(NAN));
    json_set(value, "e", json_new_string("\xff!"));
    assert_formats_as(value, true,
                      "{\n  \"b\": 0.1,\n  \"c\": 2.0,\n  \"d\": null,\n  \"e\": \"\xef\xbf\xbd!\"\n}\n");
}

/* The stream reads 64 KiB at a time, so each repair is tried at every place around that edge. */
static void what_python_writes_is_read_across_chunks(void **state) {
    (void)state;
    for (int padding = 65440; padding < 65540; padding++) {
        char *text = format_text(
            "\xef\xbb\xbf%*s[\"\\ud83d\\u0020\\uDEA2\\ud83d\\udea2\\\\ud83d\", NaN, -Infinity, \"NaN\"]",
            padding, "");
        assert_formats_as(parse(text), false,
                          "[\"\xef\xbf\xbd \xef\xbf\xbd🚢\\\\ud83d\", null, -1e999, \"NaN\"]\n");
        free(text);
    }
}

static void errors_name_the_line_and_column(void **state) {
    (void)state;
    assert_refused("{\n \"é\": [1,\n", "x.json:3:1: the JSON ends too early");
    assert_refused("{\n \"é\": ?}", "x.json:2:7: invalid JSON");
    assert_refused("{\"a\": \"\\", "x.json:1:9: the JSON ends too early");
    assert_refused("{} {}", "x.json:1:4: invalid JSON");
    assert_refused("", "x.json:1:1: the JSON ends too early");
}

static void nesting_is_limited(void **state) {
    (void)state;
    char text[2 * JSON_MAX_DEPTH + 1] = {0};
    memset(text, '[', JSON_MAX_DEPTH);
    memset(text + JSON_MAX_DEPTH, ']', JSON_MAX_DEPTH);
    json_free(parse(text));
    text[JSON_MAX_DEPTH] = '[';
    assert_refused(text, "x.json:1:257: nested deeper");
}

static void a_safetensors_header_length_is_no_signature(void **state) {
    (void)state;
    Error error = {0};
    assert_true(reject_wrong_bytes("m", "\x80\x02\x01\0\0\0\0\0{\"a\"", 12, &error));
    assert_false(reject_wrong_bytes("m", "\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9", 9, &error));
    assert_non_null(strstr(error.message, "pytorch_model.bin"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(values_survive_a_round_trip),
        cmocka_unit_test(members_are_replaced_and_removed),
        cmocka_unit_test(what_python_writes_is_read_across_chunks),
        cmocka_unit_test(errors_name_the_line_and_column),
        cmocka_unit_test(nesting_is_limited),
        cmocka_unit_test(a_safetensors_header_length_is_no_signature),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
