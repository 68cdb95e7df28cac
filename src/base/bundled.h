/* The files that ship with the program, wherever it was built, unpacked or installed. */
#pragma once

#define SQUADTRAIN_VERSION "0.1.0"

/* The path of "conf/base.ini", "data/..." or the like, or NULL if it is not there. The caller frees it. */
char *bundled_path(const char *name);
