// The C side of main.go.
#include <pthread.h>
#include <stdlib.h>

#include "_cgo_export.h"

static void *volatile kept;

void take(size_t size) {
    kept = malloc(size);
}

void call_back(int depth) {
    onEvent(depth);
    kept = NULL;
}

static void *run_thread(void *unused) {
    onEvent(0);
    return unused;
}

void call_back_from_thread(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, run_thread, NULL);
    pthread_join(thread, NULL);
}
