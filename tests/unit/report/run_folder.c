#include "report/run_folder.h"

#include "base/environment.h"
#include "base/files.h"
#include "base/memory.h"

#include <ftw.h>
#include <glob.h>
#include <stdio.h>
#include <string.h>

int run_folder_make(void **state) {
    *state = path_join(environment("TMPDIR") ?: "/tmp", "squadtrain-XXXXXX");
    return mkdtemp(*state) ? 0 : -1;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place) {
    (void)status, (void)kind, (void)place;
    return remove(path);
}

int run_folder_remove(void **state) {
    int result = nftw(*state, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
    free(*state);
    return result;
}

void run_folder_write(const char *folder, const char *name, const char *text) {
    char *path = path_join(folder, name);
    assert_true(file_replace(path, text, strlen(text), &(Error){0}));
    free(path);
}

char *run_folder_find(const char *folder, const char *pattern) {
    char *whole = path_join(folder, pattern);
    glob_t matches;
    assert_int_equal(glob(whole, 0, NULL, &matches), 0);
    assert_int_equal(matches.gl_pathc, 1);
    char *path = copy_text(matches.gl_pathv[0]);
    globfree(&matches);
    free(whole);
    return path;
}

char *run_folder_read(const char *folder, const char *pattern, size_t *length) {
    char *path = run_folder_find(folder, pattern), *text = file_read(path, 1 << 26, length, &(Error){0});
    assert_non_null(text);
    free(path);
    return text;
}
