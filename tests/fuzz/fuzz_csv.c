/* Rows of a table. The first byte picks a header, so that most inputs get past it. */
#include "questions.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const char *const HEADERS[] = {"id,question,context,answers,answer_start\n",
                                          "Question;Context;Answer\r\n",
                                          "context\tquestion\tanswer\tis_impossible\n", ""};
    if (size > 0)
        load_as_file(HEADERS[data[0] % 4], data + 1, size - 1);
    return 0;
}
