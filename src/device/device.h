/* Finding a backend, and blocking calls for code that runs outside a training step. */
#pragma once

#include "device/backend.h"
#include "device/pool.h"

const Backend *backend_cpu(void);

/* Opens libsquadtrain-cuda.so beside the program, in build/ or in ../lib/squadtrain/, or says what is
 * missing. */
const Backend *backend_cuda(Error *error);

const char *precision_name(Precision precision);

/* Cores that this process may use, by affinity and cgroup limits. */
int usable_cores(void);

/* Multiplications and additions a second on the widest vector path, measured now; it takes a tenth of a
 * second. */
double cpu_peak_flops(int threads);

/* Waits for everything queued on the stream, polling check(). It fails after `timeout_seconds`. */
bool device_finish(const Backend *backend, Device *device, Stream stream, double timeout_seconds,
                   Error *error);
