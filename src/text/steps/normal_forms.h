/* The two halves of Unicode's normal forms. Each appends to `out`. */
#pragma once

#include "text/aligned.h"

#include <stdbool.h>

/* NFD, or NFKD with `compatibility`. */
void decompose(Aligned text, bool compatibility, AlignedBuffer *out);

/* Makes NFC of NFD, and NFKC of NFKD. */
void compose(Aligned text, AlignedBuffer *out);
