/* The roll call, on CPU replicas whose all-reduce is broken. */
#include "device/device.h"
#include "train/team.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

static void reduce_all_but_the_last(Device *device, Stream stream, void *values, size_t count,
                                    Precision precision) {
    backend_cpu()->all_reduce(device, stream, values, count - 1, precision);
}

static bool call_the_roll(Member *member, void *context) {
    (void)context;
    return member_roll_call(member);
}

static void a_wrong_sum_names_the_cpu_replica(void **state) {
    (void)state;
    Backend broken = *backend_cpu();
    broken.all_reduce = reduce_all_but_the_last;
    Machine machine = {
        .backend = &broken, .replicas = 2, .precision = PRECISION_FP32, .threads = 1, .timeout = 300};
    Error error = {0};
    Team *team = team_open(&machine, &error);
    assert_non_null(team);
    assert_false(team_run(team, "in a test", call_the_roll, NULL, &error));
    team_close(team);
    assert_non_null(strstr(error.message, "got a wrong sum"));
    assert_non_null(strstr(error.message, "CPU replica"));
    assert_null(strstr(error.message, "NCCL"));
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_wrong_sum_names_the_cpu_replica)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
