/* One result type for the whole program: a function returns false or NULL and fills an Error.
 *
 * The message is one line that names the place, the cause and the way out. The first one set stays. */
#pragma once

#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { STATUS_DONE = 0, STATUS_FAILED = 1, STATUS_BAD_INPUT = 2, STATUS_SIGNAL = 128 };

typedef struct {
    int status; /* the exit status; 0 while nothing has failed */
    char message[1024];
} Error;

#define PRINTF_LIKE(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

/* Each returns false, so that a caller can `return fail(...)`. */
bool fail(Error *error, const char *format, ...) PRINTF_LIKE(2);       /* a failure while running */
bool fail_input(Error *error, const char *format, ...) PRINTF_LIKE(2); /* wrong usage or input */
bool fail_errno(Error *error, const char *format, ...) PRINTF_LIKE(2); /* fail(), with ": strerror(errno)" */
bool fail_status(Error *error, int status, const char *format, ...) PRINTF_LIKE(3);
bool fail_with(Error *error, const Error *cause);

/* Puts "PREFIX: " before the message of an error that is set. */
bool error_prefix(Error *error, const char *format, ...) PRINTF_LIKE(2);

/* For when there is no way back to main(), such as a thread that is stuck in the driver: reports the error
 * and ends the process without clean-up. main() may set the reporter, before any thread starts. */
void exit_now(const Error *error) __attribute__((noreturn));
void set_exit_reporter(void (*report)(const Error *error));

#ifdef __cplusplus
}
#endif
