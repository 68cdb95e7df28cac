/* Seeded random numbers (SplitMix64). The streams are part of a run's result: they must never change. */
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef struct {
    uint64_t state;
} Random;

static inline uint64_t random_next(Random *random) {
    uint64_t bits = random->state += 0x9e3779b97f4a7c15u;
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9u;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebu;
    return bits ^ (bits >> 31);
}

/* The seed of an independent stream, such as one epoch's or one question's. */
static inline uint64_t random_derive(uint64_t seed, uint64_t label) {
    Random outer = {seed};
    Random inner = {random_next(&outer) ^ label};
    return random_next(&inner);
}

static inline uint64_t random_below(Random *random, uint64_t bound) {
    return (uint64_t)(((unsigned __int128)random_next(random) * bound) >> 64);
}

/* In [0, 1). */
static inline double random_uniform(Random *random) {
    return (double)(random_next(random) >> 11) * 0x1p-53;
}

double random_normal(Random *random);
void random_shuffle(Random *random, uint32_t *items, size_t count);
