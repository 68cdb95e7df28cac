/* What the runtime tells about the machine, and its errors. */
#include "machine.h"

#include <cstdio>

using namespace emu;

namespace {

bool exists(int device) {
    return device >= 0 && size_t(device) < machine().gpus.size();
}

struct ErrorText {
    cudaError_t error;
    const char *name, *text;
};

ErrorText describe(cudaError_t error) {
    static const ErrorText texts[] = {
        {cudaSuccess, "cudaSuccess", "no error"},
        {cudaErrorInvalidValue, "cudaErrorInvalidValue", "invalid argument"},
        {cudaErrorMemoryAllocation, "cudaErrorMemoryAllocation", "out of memory"},
        {cudaErrorNoDevice, "cudaErrorNoDevice", "no CUDA-capable device is detected"},
        {cudaErrorInvalidDevice, "cudaErrorInvalidDevice", "invalid device ordinal"},
        {cudaErrorNotReady, "cudaErrorNotReady", "device not ready"},
        {cudaErrorLaunchFailure, "cudaErrorLaunchFailure", "unspecified launch failure"},
    };
    for (const ErrorText &text : texts)
        if (text.error == error)
            return text;
    return {error, "cudaErrorUnknown", "unknown error"};
}

} // namespace

const char *cudaGetErrorName(cudaError_t error) {
    return describe(error).name;
}

const char *cudaGetErrorString(cudaError_t error) {
    return describe(error).text;
}

cudaError_t cudaGetLastError() {
    cudaError_t error = last_error;
    last_error = cudaSuccess;
    return error;
}

cudaError_t cudaDriverGetVersion(int *version) {
    *version = CUDART_VERSION;
    return cudaSuccess;
}

cudaError_t cudaRuntimeGetVersion(int *version) {
    *version = CUDART_VERSION;
    return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int *count) {
    if (machine().gpus.empty())
        return Call::fail(cudaErrorNoDevice);
    *count = int(machine().gpus.size());
    return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
    if (!exists(device))
        return Call::fail(cudaErrorInvalidDevice);
    current_device = device;
    return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp *properties, int device) {
    if (!exists(device))
        return Call::fail(cudaErrorInvalidDevice);
    const Architecture &architecture = machine().architecture;
    *properties = {};
    snprintf(properties->name, sizeof properties->name, "emulated sm_%d", architecture.number);
    properties->major = architecture.number / 10;
    properties->minor = architecture.number % 10;
    properties->totalGlobalMem = machine().memory_bytes;
    properties->multiProcessorCount = architecture.processors;
    properties->warpSize = 32;
    properties->maxThreadsPerBlock = 1024;
    properties->maxThreadsPerMultiProcessor = architecture.threads_per_processor;
    properties->maxBlocksPerMultiProcessor = architecture.blocks_per_processor;
    properties->regsPerBlock = properties->regsPerMultiprocessor = 65536;
    properties->sharedMemPerBlock = DEFAULT_SHARED_BYTES;
    properties->sharedMemPerBlockOptin = size_t(architecture.shared_kib_per_block) << 10;
    properties->sharedMemPerMultiprocessor = size_t(architecture.shared_kib_per_processor) << 10;
    properties->unifiedAddressing = 1;
    properties->pciBusID = device + 1;
    return cudaSuccess;
}

cudaError_t cudaDeviceCanAccessPeer(int *can, int device, int peer) {
    if (!exists(device) || !exists(peer))
        return Call::fail(cudaErrorInvalidDevice);
    *can = device != peer;
    return cudaSuccess;
}

cudaError_t cudaDeviceGetP2PAttribute(int *value, cudaDeviceP2PAttr attribute, int device, int peer) {
    if (!exists(device) || !exists(peer) || device == peer)
        return Call::fail(cudaErrorInvalidDevice);
    *value = attribute == cudaDevP2PAttrAccessSupported || attribute == cudaDevP2PAttrNativeAtomicSupported;
    return cudaSuccess;
}
