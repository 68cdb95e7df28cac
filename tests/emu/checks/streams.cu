/* Streams, events and copies: work runs as late as it may. */
#include "checks.cuh"

EXPOSED(missing_event_wait) {
    float *value = to_device<float>({0});
    cudaStream_t writer = new_stream(), reader = new_stream();
    cudaEvent_t written = new_event();
    launch(1, 1, 0, writer, [=](int) { *value = 1; });
    ok(cudaEventRecord(written, writer));
    if (!wrong)
        ok(cudaStreamWaitEvent(reader, written));
    launch(1, 1, 0, reader, [=](int) { *value *= 2; });
    ok(cudaDeviceSynchronize());
    expect(to_host(value, 1)[0] == 2);
}

EXPOSED(wait_before_the_record) {
    float *value = to_device<float>({0});
    cudaStream_t writer = new_stream(), reader = new_stream();
    cudaEvent_t written = new_event();
    ok(cudaEventRecord(written, writer));
    launch(1, 1, 0, writer, [=](int) { *value = 1; });
    if (!wrong)
        ok(cudaEventRecord(written, writer));
    ok(cudaStreamWaitEvent(reader, written));
    ok(cudaEventRecord(written, writer));
    launch(1, 1, 0, reader, [=](int) { *value *= 2; });
    ok(cudaDeviceSynchronize());
    expect(to_host(value, 1)[0] == 2);
}

EXPOSED(default_stream_orders_only_blocking_streams) {
    float *value = to_device<float>({0});
    cudaStream_t stream = nullptr;
    ok(cudaStreamCreateWithFlags(&stream, wrong ? cudaStreamNonBlocking : cudaStreamDefault));
    launch(1, 1, 0, stream, [=](int) { *value = 1; });
    expect(to_host(value, 1)[0] == 1);
}

EXPOSED(pinned_buffer_reused_too_early) {
    float *value = device_array<float>(1), *staging = pinned_array<float>(1);
    cudaStream_t stream = new_stream();
    *staging = 1;
    ok(cudaMemcpyAsync(value, staging, 4, cudaMemcpyHostToDevice, stream));
    if (!wrong)
        ok(cudaStreamSynchronize(stream));
    *staging = 2;
    ok(cudaStreamSynchronize(stream));
    expect(to_host(value, 1)[0] == 1);
}

EXPOSED(download_read_too_early) {
    float *value = to_device<float>({1}), *staging = pinned_array<float>(1);
    cudaStream_t stream = new_stream();
    cudaEvent_t landed = new_event();
    ok(cudaMemcpyAsync(staging, value, 4, cudaMemcpyDeviceToHost, stream));
    ok(cudaEventRecord(landed, stream));
    while (!wrong && cudaEventQuery(landed) == cudaErrorNotReady) {
    }
    expect(*staging == 1);
}

EXPOSED(a_glance_at_a_stream_is_no_wait) {
    float *value = to_device<float>({1}), *staging = pinned_array<float>(1);
    cudaStream_t stream = new_stream();
    ok(cudaMemcpyAsync(staging, value, 4, cudaMemcpyDeviceToHost, stream));
    while (cudaStreamQuery(stream) == cudaErrorNotReady && !wrong) {
    }
    expect(*staging == 1);
}

REFUSED(stream_of_another_gpu, "the stream belongs to GPU 0, but the call is for GPU 1") {
    cudaStream_t stream = new_stream();
    ok(cudaSetDevice(wrong));
    launch(1, 1, 0, stream, [](int) {});
}

REFUSED(event_of_another_gpu, "the event belongs to GPU 0, but this thread is on GPU 1") {
    cudaEvent_t event = new_event();
    ok(cudaSetDevice(wrong));
    ok(cudaEventRecord(event, nullptr));
}

REFUSED(destroyed_stream, "the stream is unknown or destroyed") {
    cudaStream_t stream = new_stream();
    if (wrong)
        ok(cudaStreamDestroy(stream));
    ok(cudaStreamQuery(stream));
}

REFUSED(time_of_an_untimed_event, "has no timing") {
    cudaEvent_t event = nullptr;
    float milliseconds = 0;
    ok(cudaEventCreateWithFlags(&event, wrong ? cudaEventDisableTiming : cudaEventDefault));
    ok(cudaEventRecord(event, nullptr));
    ok(cudaEventSynchronize(event));
    ok(cudaEventElapsedTime(&milliseconds, event, event));
}
