/* Arithmetic with nothing to wait for: the rate that no product can beat. */
#include "device/cpu/kernels/kernels.h"

double ON_PATH(cpu_only_multiply_and_add)(int rounds) {
    enum { CHAINS = 12 }; /* more than the units times their latency */
    volatile float opaque = 0;
    Vector sums[CHAINS], factor = splat(opaque);
    UNROLLED
    for (int i = 0; i < CHAINS; i++)
        sums[i] = splat(opaque);
    for (int round = 0; round < rounds; round++) {
        UNROLLED
        for (int i = 0; i < CHAINS; i++)
            sums[i] = sums[i] * factor + factor;
    }
    UNROLLED
    for (int i = 0; i < CHAINS; i++)
        opaque = sum_of_lanes(sums[i]);
    return 2.0 * LANES * CHAINS * rounds;
}
