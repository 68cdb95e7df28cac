/* The arithmetic of cuBLASLt's product. Matrices are column-major. */
#pragma once

#include "elements.h"

namespace emu {

struct Matrix {
    Element element;
    const void *values;
    size_t stride; /* the leading dimension */
    bool transposed;
};

/* D = alpha op(A) op(B) + beta C + bias, where D is m by n, and the bias has an element for each row. */
struct Product {
    size_t m, n, k;
    float alpha, beta;
    Matrix a, b, c;
    void *d; /* of C's type, like the bias */
    size_t d_stride;
    const void *bias;
    bool uses_tf32;        /* the inputs lose all but ten bits of their fractions */
    bool splits_in_output; /* two halves of k are each rounded to the output's type */
};

void compute(const Product &product);

} // namespace emu
