/* The two 16-bit float formats, on the host. Both round to nearest, ties to even. */
#pragma once

#include <stdint.h>
#include <string.h>

static inline float float_from_bits(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline uint32_t float_bits(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float float_from_bf16(uint16_t half) {
    return float_from_bits((uint32_t)half << 16);
}

static inline uint16_t bf16_from_float(float value) {
    uint32_t bits = float_bits(value);
    if ((bits & 0x7fffffffu) > 0x7f800000u)
        return (uint16_t)(bits >> 16 | 0x40);
    return (uint16_t)((bits + 0x7fffu + (bits >> 16 & 1)) >> 16);
}

static inline float float_from_fp16(uint16_t half) {
    uint32_t sign = (uint32_t)(half & 0x8000) << 16, rest = (uint32_t)(half & 0x7fff) << 13;
    if ((half & 0x7c00) == 0x7c00)
        return float_from_bits(sign | 0x7f800000u | rest);
    return float_from_bits(sign | float_bits(float_from_bits(rest) * 0x1p112f));
}

static inline uint16_t fp16_from_float(float value) {
    uint32_t bits = float_bits(value), sign = bits >> 16 & 0x8000, size = bits & 0x7fffffffu;
    if (size >= 0x47800000u)
        return (uint16_t)(sign | (size > 0x7f800000u ? 0x7e00 : 0x7c00));
    if (size < 0x38800000u) /* subnormal: adding 0.5 makes the processor round at the right bit */
        return (uint16_t)(sign | (float_bits(float_from_bits(size) + 0.5f) - 0x3f000000u));
    return (uint16_t)(sign | (size - 0x38000000u + 0xfffu + (size >> 13 & 1)) >> 13);
}
