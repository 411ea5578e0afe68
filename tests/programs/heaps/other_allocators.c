// A heap with a known answer, for whichever malloc it is linked with: ./a.out [BLOCKS]
//
// A thread allocates blocks of many sizes and then idles. The main thread frees most of them, so that the allocator has
// frees from another thread to put off. It answers each line of input with its figures, after doing what the line says:
// "collect" has the owning thread take those frees back, "purge" asks for free memory to be given back, and "churn"
// starts a thread that allocates and frees at a steady pace.
#include <malloc.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

void mi_collect(bool force) __attribute__((weak));
void MallocExtension_ReleaseFreeMemory(void) __attribute__((weak));
int MallocExtension_GetNumericProperty(const char *name, size_t *value) __attribute__((weak));

// Every byte of a block says what has become of it.
enum {
    HELD = 0x48,
    FREED = 0x46,
    LOST = 0x4c,
    CHURNED = 0x43
};
enum {
    LOST_BLOCKS = 500,
    LOST_SIZE = 3000,
    HUGE_SIZE = 40 << 20
};

static void **blocks;
static size_t block_count = 60000;
static size_t held_bytes, held_count;
// It is kept inverted, so that it holds nothing.
static uintptr_t a_freed_block;
static sem_t requested, done;

static void *filled(size_t size, int byte) {
    void *block = malloc(size);
    // A huge block is left mostly untouched.
    memset(block, byte, size < HUGE_SIZE ? size : 1 << 20);
    __asm__ volatile("" : : "r"(block) : "memory");
    return block;
}

static size_t size_of(size_t index) {
    if (index == 0)
        return HUGE_SIZE;
    if (index % 4001 == 0)
        return 300000 + index % 200000;
    if (index % 101 == 0)
        return 5000 + index % 30000;
    return 24 + index * 7 % 600;
}

// The first half keeps one block in four, and the second half none, so that whole pages become free.
static bool is_kept(size_t index) {
    return index < block_count / 2 && index % 4 == 0;
}

static void *own_blocks(void *unused) {
    for (size_t index = 0; index < block_count; index++)
        blocks[index] = filled(size_of(index), HELD);
    for (int index = 0; index < LOST_BLOCKS; index++)
        filled(LOST_SIZE, LOST);
    for (;;) {
        sem_post(&done);
        sem_wait(&requested);
        if (mi_collect)
            mi_collect(true);
    }
    return unused;
}

static void *churn(void *unused) {
    static void *ring[4096];
    for (size_t step = 0;; step++) {
        size_t index = (size_t)rand() % 4096;
        free(ring[index]);
        ring[index] = filled(24 + (size_t)rand() % 2000, CHURNED);
        if (step % 200 == 0)
            usleep(1000);
    }
    return unused;
}

static void free_most(void) {
    for (size_t index = 0; index < block_count; index++) {
        if (is_kept(index)) {
            held_bytes += malloc_usable_size(blocks[index]);
            held_count++;
            continue;
        }
        // The first few frees may wait in a cache.
        if (index == 1001)
            a_freed_block = ~(uintptr_t)blocks[index];
        memset(blocks[index], FREED, size_of(index));
        __asm__ volatile("" : : : "memory");
        free(blocks[index]);
        blocks[index] = NULL;
    }
}

static size_t property(const char *name) {
    size_t value = 0;
    if (MallocExtension_GetNumericProperty)
        MallocExtension_GetNumericProperty(name, &value);
    return value;
}

static void report(void) {
    size_t cached = property("tcmalloc.thread_cache_free_bytes") + property("tcmalloc.transfer_cache_free_bytes");
    printf("held=%zu count=%zu lost=%d lost_count=%d live_block=%zu freed_block=%zu allocated=%zu cached=%zu\n",
           held_bytes, held_count, LOST_BLOCKS * LOST_SIZE, LOST_BLOCKS, (size_t)blocks[4], (size_t)~a_freed_block,
           property("generic.current_allocated_bytes"), cached);
    fflush(stdout);
}

int main(int argc, char **argv) {
    static char input[4096], output[4096], line[64];
    // Without huge pages the answers are the same on every machine.
    prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
    setvbuf(stdin, input, _IOLBF, sizeof input);
    setvbuf(stdout, output, _IOFBF, sizeof output);
    if (argc > 1)
        block_count = strtoul(argv[1], NULL, 10);
    blocks = calloc(block_count, sizeof *blocks);
    held_bytes = malloc_usable_size(blocks);
    pthread_t thread;
    sem_init(&requested, 0, 0);
    sem_init(&done, 0, 0);
    pthread_create(&thread, NULL, own_blocks, NULL);
    sem_wait(&done);
    free_most();
    for (report(); fgets(line, sizeof line, stdin); report()) {
        if (strcmp(line, "collect\n") == 0) {
            sem_post(&requested);
            sem_wait(&done);
        } else if (strcmp(line, "purge\n") == 0) {
            if (mi_collect)
                mi_collect(true);
            if (MallocExtension_ReleaseFreeMemory)
                MallocExtension_ReleaseFreeMemory();
        } else if (strcmp(line, "churn\n") == 0) {
            pthread_create(&thread, NULL, churn, NULL);
        }
    }
}
