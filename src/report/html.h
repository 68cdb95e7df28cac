/* Building a page in a char array, as text_append() does. */
#pragma once

#include "base/error.h"

/* Markup comes from `format` alone: every %s is escaped, for text and for quoted attributes. It also knows
 * %d, %zu and %%, and %f and %g with a precision. */
void html(char **page, const char *format, ...) PRINTF_LIKE(2);

/* Numbers for people. The text lasts until the end of the caller's statement. */
typedef struct {
    char text[48];
} Figure;

Figure figure_of(double number); /* about four digits: 12,345 or 0.1234 or 5e-5; a dash for NaN */
Figure score_of(double score);   /* two decimals, or a dash */
Figure duration_of(double seconds);
