/* The float formats of products and collectives. */
#pragma once

#include "base/half.h"

namespace emu {

enum class Element { FP32, BF16, FP16 };

inline size_t bytes_of(Element element) {
    return element == Element::FP32 ? 4 : 2;
}

inline float load_element(Element element, const void *values, size_t index) {
    if (element == Element::FP32)
        return static_cast<const float *>(values)[index];
    uint16_t half = static_cast<const uint16_t *>(values)[index];
    return element == Element::BF16 ? float_from_bf16(half) : float_from_fp16(half);
}

inline void store_element(Element element, void *values, size_t index, float value) {
    if (element == Element::FP32)
        static_cast<float *>(values)[index] = value;
    else
        static_cast<uint16_t *>(values)[index] =
            element == Element::BF16 ? bf16_from_float(value) : fp16_from_float(value);
}

inline float rounded_to(Element element, float value) {
    if (element == Element::FP32)
        return value;
    return element == Element::BF16 ? float_from_bf16(bf16_from_float(value))
                                    : float_from_fp16(fp16_from_float(value));
}

} // namespace emu
