/* What this machine has: the driver, the libraries, the GPUs and their links. Nothing here opens a GPU. */
#include "operations.cuh"

#include <cublasLt.h>
#include <nccl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

namespace gpu {

static bool explain_no_gpu(cudaError_t status, Error *error) {
    int driver = 0;
    if (cudaDriverGetVersion(&driver) != cudaSuccess || driver == 0 || status == cudaErrorStubLibrary)
        return fail(error, "no NVIDIA driver is loaded (libcuda.so.1). Install it; in a container, pass the "
                           "GPUs in (docker run --gpus all)");
    if (status == cudaErrorInsufficientDriver)
        return fail(
            error,
            "the NVIDIA driver stops at CUDA %d.%d, but this build needs CUDA %d. Update the driver, or "
            "build with an older toolkit",
            driver / 1000, driver % 1000 / 10, CUDART_VERSION / 1000);
    if (status == cudaErrorSystemNotReady)
        return fail(error, "the NVSwitch fabric is not ready. Start the nvidia-fabricmanager service");
    if (status == cudaErrorSystemDriverMismatch)
        return fail(error, "the NVIDIA driver's library and kernel module differ in version. Reboot");
    if (status != cudaSuccess && status != cudaErrorNoDevice)
        return fail(error, "CUDA cannot start: %s (%s). See whether nvidia-smi works",
                    cudaGetErrorString(status), cudaGetErrorName(status));
    if (getenv("CUDA_VISIBLE_DEVICES"))
        return fail(error, "the NVIDIA driver shows no GPU. Check CUDA_VISIBLE_DEVICES, which is set");
    return fail(error, "the NVIDIA driver shows no GPU. See whether nvidia-smi lists one");
}

bool count_devices(int *count, Error *error) {
    *count = 0;
    cudaError_t status = cudaGetDeviceCount(count);
    return (status == cudaSuccess && *count > 0) || explain_no_gpu(status, error);
}

bool device_info(int index, DeviceInfo *info, Error *error) {
    cudaDeviceProp properties;
    if (!succeeded(error, index, cudaGetDeviceProperties(&properties, index), "reading its properties"))
        return false;
    *info = {};
    snprintf(info->name, sizeof info->name, "%.*s", (int)sizeof info->name - 1, properties.name);
    info->architecture = properties.major * 10 + properties.minor;
    info->processors = properties.multiProcessorCount;
    info->total_bytes = properties.totalGlobalMem;
    info->fastest = info->architecture >= 80 ? PRECISION_BF16 : PRECISION_FP16;
    info->precisions = 1u << PRECISION_FP32 | 1u << PRECISION_FP16 | 1u << info->fastest;
    return true;
}

PRINTF_LIKE(2) static void add_line(const Findings *findings, const char *format, ...) {
    char text[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    findings->line(findings->context, text);
}

static void describe_libraries(const Findings *findings) {
    int driver = 0, nccl = 0;
    if (cudaDriverGetVersion(&driver) == cudaSuccess && driver > 0)
        add_line(findings, "driver: for CUDA up to %d.%d", driver / 1000, driver % 1000 / 10);
    else
        add_line(findings, "driver: none");
    add_line(findings, "CUDA runtime: %d.%d", CUDART_VERSION / 1000, CUDART_VERSION % 1000 / 10);
    size_t cublas = cublasLtGetVersion();
    add_line(findings, "cuBLASLt: %zu.%zu.%zu", cublas / 10000, cublas / 100 % 100, cublas % 100);
    if (ncclGetVersion(&nccl) == ncclSuccess)
        add_line(findings, "NCCL: %d.%d.%d (built against %d.%d.%d)", nccl / 10000, nccl / 100 % 100,
                 nccl % 100, NCCL_MAJOR, NCCL_MINOR, NCCL_PATCH);
}

/* The runtime does not name a link, but only NVLink carries atomic operations between GPUs. */
static const char *link_between(int from, int to) {
    int direct = 0, atomic = 0;
    if (cudaDeviceCanAccessPeer(&direct, from, to) != cudaSuccess)
        return "unknown";
    if (!direct)
        return "host";
    if (cudaDeviceGetP2PAttribute(&atomic, cudaDevP2PAttrNativeAtomicSupported, from, to) != cudaSuccess)
        return "unknown";
    return atomic ? "NVLink" : "PCIe";
}

static void describe_links(const Findings *findings, int from, int count) {
    cudaDeviceProp properties;
    if (cudaGetDeviceProperties(&properties, from) != cudaSuccess)
        return;
    char links[400] = " none";
    size_t used = 0;
    for (int to = 0; to < count && used < sizeof links; to++)
        if (to != from)
            used += (size_t)snprintf(links + used, sizeof links - used, " %d:%s", to, link_between(from, to));
    add_line(findings, "links of GPU %d (bus %04x:%02x:%02x):%s", from, properties.pciDomainID,
             properties.pciBusID, properties.pciDeviceID, links);
}

void describe(const Findings *findings) {
    describe_libraries(findings);
    int count = 0;
    if (cudaGetDeviceCount(&count) != cudaSuccess)
        return;
    for (int from = 0; from < count; from++)
        describe_links(findings, from, count);
}

} // namespace gpu
