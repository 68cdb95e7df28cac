/* Before a GPU touches the model: every operation on a few tokens, against the CPU. */
#pragma once

#include "train/replica.h"

/* If tensor-core attention alone is wrong, it succeeds and sets `needs_plain_attention`. */
bool self_check(Member *member, const Blueprint *blueprint, bool *needs_plain_attention);
