#pragma once

#include <stdlib.h>

/* An environment variable; one that is empty counts as unset. */
static inline const char *environment(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}
