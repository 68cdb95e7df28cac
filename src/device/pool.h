/* Device and pinned memory for one replica, reused by size class (eight classes to each doubling).
 *
 * Asking the driver for memory while a collective is in flight can deadlock the other replicas, so a pool
 * grows only until pool_seal(). The thread that owns the device owns the pool. */
#pragma once

#include "device/backend.h"

typedef struct Pool Pool;

Pool *pool_create(const Backend *backend, Device *device);
void pool_destroy(Pool *pool); /* gives everything back to the driver; accepts NULL */

/* Return NULL and fill `error` when there is no room. They do nothing once `error` is set, so a run of
 * takes needs one check. The contents are undefined. */
void *pool_take(Pool *pool, size_t bytes, Error *error);
void *pool_take_pinned(Pool *pool, size_t bytes, Error *error);

/* Refuses a block that is not this pool's, or is already back. No queued work may still use it. */
bool pool_return(Pool *pool, void *block, Error *error);

void pool_seal(Pool *pool);
size_t pool_reserved_bytes(const Pool *pool); /* device memory held from the driver */

/* What taking `bytes` costs the device, with its guard zone; SIZE_MAX if that overflows. */
size_t pool_cost(size_t bytes);

/* Each device block is followed by a guard zone. This waits for the device, and fails if one was written. */
bool pool_check_guards(Pool *pool, double timeout_seconds, Error *error);
