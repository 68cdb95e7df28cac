/* A temporary folder as a test's state. */
#pragma once

#include "base/error.h" /* before cmocka, which has a macro named fail */

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

int run_folder_make(void **state);
int run_folder_remove(void **state);

void run_folder_write(const char *folder, const char *name, const char *text);

/* The one file that matches; the caller frees each result. */
char *run_folder_find(const char *folder, const char *pattern);
char *run_folder_read(const char *folder, const char *pattern, size_t *length);
