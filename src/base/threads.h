/* A mutex with its condition, and threads whose start is checked. */
#pragma once

#include "base/error.h"

#include <pthread.h>

typedef struct {
    pthread_mutex_t mutex;
    pthread_cond_t changed;
} Monitor;

#define MONITOR_INITIALIZER ((Monitor){PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER})

void monitor_enter(Monitor *monitor);
void monitor_leave(Monitor *monitor);
void monitor_notify(Monitor *monitor); /* wakes every waiter */
void monitor_wait(Monitor *monitor);
void monitor_wait_for(Monitor *monitor, double seconds);

/* `name` shows in debuggers and profilers, and has at most 15 characters. */
bool thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument, Error *error);
void thread_join(pthread_t thread);
