/* Any bytes as a file of questions, and as a JSON tree that must survive being written and read again. */
#include "questions.h"

static void check_tree(const uint8_t *data, size_t size) {
    Error error = {0};
    Json *tree = json_parse((const char *)data, size, "input", &error);
    if (!tree)
        return;
    char *text = json_format(tree, size % 2);
    Json *again = json_parse(text, strlen(text), "output", &error);
    require(again != NULL);
    char *text_again = json_format(again, size % 2);
    require(strcmp(text, text_again) == 0);
    free(text);
    free(text_again);
    json_free(tree);
    json_free(again);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    load_as_file("", data, size);
    check_tree(data, size);
    return 0;
}
