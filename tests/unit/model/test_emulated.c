/* Logits and gradients of every family from the kernels of cu/, on an emulated GPU, against PyTorch. */
#include "base/files.h"
#include "model/rig.h"

#include <dlfcn.h>
#include <stdlib.h>

/* NULL where the emulator is not built. */
static const Backend *emulated_backend(void) {
    char *folder = program_folder(), *path = path_join(folder, "../../emu/libsquadtrain-cuda.so");
    bool built = path_exists(path);
    void *library = built ? dlopen(path, RTLD_NOW) : NULL;
    free(path);
    free(folder);
    if (!built)
        return NULL;
    if (!library)
        fail_msg("%s", dlerror());
    __typeof__(squadtrain_cuda_backend) *find = dlsym(library, "squadtrain_cuda_backend");
    assert_non_null(find);
    const Backend *backend = find(sizeof *backend);
    assert_non_null(backend);
    return backend;
}

static void every_family_matches_pytorch(void **unused) {
    (void)unused;
    const Backend *backend = emulated_backend();
    if (!backend)
        skip();
    for (int i = 0; i < RIG_FAMILY_COUNT; i++)
        rig_check_against_pytorch(backend, RIG_FAMILIES[i]);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_family_matches_pytorch)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
