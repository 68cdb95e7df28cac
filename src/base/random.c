#include "base/random.h"

#include <math.h>

double random_normal(Random *random) {
    double radius = sqrt(-2 * log(1 - random_uniform(random)));
    return radius * cos(2 * M_PI * random_uniform(random));
}

void random_shuffle(Random *random, uint32_t *items, size_t count) {
    for (size_t left = count; left > 1; left--) {
        size_t chosen = random_below(random, left);
        uint32_t item = items[chosen];
        items[chosen] = items[left - 1];
        items[left - 1] = item;
    }
}
