/* How many tokens one pass may have on a device. */
#pragma once

#include "train/replica.h"

/* Too little memory is bad input, and the message gives what is needed, what is free and the key to change.
 * `earlier` is the value of the run that this resumes, or 0. */
bool choose_max_tokens(Member *member, const Blueprint *blueprint, bool is_gpu, int earlier, int *max_tokens);
