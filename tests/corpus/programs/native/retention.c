// Programs that have freed nearly all of a peak, which their allocator keeps.
#include "driver.h"

#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>
#include <unistd.h>

static sem_t finished;

// Allocates `count` blocks and frees them. With `survivors`, a small block stays behind each.
FRAME void run_job(size_t count, size_t size, void **survivors) {
    void *blocks[count];
    for (size_t index = 0; index < count; index++) {
        blocks[index] = fill(malloc(size), size);
        if (survivors)
            survivors[index] = fill(malloc(24), 24);
    }
    for (size_t index = 0; index < count; index++)
        free(blocks[index]);
}

// The threads take turns, and stay, so each keeps its arena.
static void run_workers(long count, void *(*work)(void *)) {
    sem_init(&finished, 0, 0);
    for (long index = 0; index < count; index++) {
        pthread_t thread;
        if (pthread_create(&thread, NULL, work, (void *)index) != 0)
            abort();
        sem_wait(&finished);
    }
}

static void *rest(void) {
    sem_post(&finished);
    for (;;)
        pause();
    return NULL;
}

// Free runs of many pages lie between live blocks, in one arena. Only malloc_trim reaches them.
void *summaries[1000];

static void holes(void) {
    run_job(1000, 64000, summaries);
}

// Freeing one large block raises glibc's trim threshold to twice its size. After that the free top of a thread's arena
// stays, and malloc_trim does not shrink it. Only a fixed threshold helps.
static void *convert_image(void *unused) {
    run_job(900, 60000, NULL);
    return rest();
}

static void top(void) {
    free(fill(malloc(30 * MIB), 1));
    run_workers(1, convert_image);
}

// Each arena keeps its own peak, in holes that are smaller than a page. Only sharing arenas helps.
void *index_entries[7][4000];

static void *list_files(void *worker) {
    run_job(4000, 3000, index_entries[(long)worker]);
    return rest();
}

static void arenas(void) {
    run_workers(7, list_files);
}

// A burst of messages, of which one in 64 stays, and then too few calls for the allocator to do its housekeeping.
void *messages[2048];

static void burst(void) {
    for (int index = 0; index < 2048; index++)
        messages[index] = fill(malloc(40 * KIB), 40 * KIB);
    for (int index = 0; index < 2048; index++) {
        if (index % 64 != 0) {
            free(messages[index]);
            messages[index] = NULL;
        }
    }
}

static void heartbeat(long number) {
    if (number % 10 == 0)
        free(fill(malloc(100), 100));
}

int main(int argc, char **argv) {
    static const struct scenario scenarios[] = {
        {"holes", holes, heartbeat},
        {"top", top, heartbeat},
        {"arenas", arenas, heartbeat},
        {"burst", burst, heartbeat},
        {NULL},
    };
    return drive(scenarios, argc, argv);
}
