/* Everything that the user reads on standard error. Any thread may call these.
 *
 * Text from a file may end up in a message, so control codes and invalid UTF-8 are printed escaped. */
#pragma once

#include "base/error.h"

#include <stdint.h>

void say(const char *format, ...) PRINTF_LIKE(1);         /* one line; the newline is added */
void say_warning(const char *format, ...) PRINTF_LIKE(1); /* "squadtrain: warning: ..." */
void say_error(const Error *error);                       /* "squadtrain: ..." */

/* A bar with the time left on a terminal, and a plain line now and then in a log. It limits its own rate. */
typedef struct Progress Progress;

Progress *progress_start(const char *label);
void progress_update(Progress *progress, double fraction, const char *detail_format, ...) PRINTF_LIKE(3);
void progress_finish(Progress *progress); /* frees it; accepts NULL */
