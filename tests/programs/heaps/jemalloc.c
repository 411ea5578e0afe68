// Builds a heap with jemalloc, and answers each line on stdin with jemalloc's own figures.
//
// Commands: `purge` gives back the unused pages, `empty` frees all blocks, `lose` forgets a quarter of the marked
// blocks, `churn` starts threads that allocate without changing the total, and anything else only asks again.
#define _GNU_SOURCE
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int mallctl(const char *name, void *old, size_t *old_size, void *new, size_t new_size);
void *mallocx(size_t size, int flags);
void dallocx(void *block, int flags);

#define THREADS 3
#define BLOCKS 12000
// No other block is in the class of this size.
#define MARKED_SIZE 3072
#define MARKED_BLOCKS 500
#define CHURNED_BLOCKS 256
#define EXPLICIT_CACHE(index) (((index) + 2) << 8)
#define NO_CACHE EXPLICIT_CACHE(-1)

static void *kept[THREADS + 1][BLOCKS], *marked[THREADS + 1][MARKED_BLOCKS];
static pthread_barrier_t built;
static __thread uint64_t seed = 88172645463325252u;

static size_t below(size_t limit) {
    seed ^= seed << 13, seed ^= seed >> 7, seed ^= seed << 17;
    return seed % limit;
}

static void *filled(size_t size, int flags) {
    return memset(mallocx(size, flags), 0x5a, size);
}

// Leaves slabs with holes, whole free extents, and blocks in the cache that `flags` names.
static void build(size_t thread, int flags) {
    void **blocks = kept[thread];
    for (int i = 0; i < BLOCKS; i++)
        blocks[i] = filled(i % 150 == 0 ? 40000 + below(90000) : 1 + below(900), flags);
    for (int i = 0; i < MARKED_BLOCKS; i++)
        marked[thread][i] = filled(MARKED_SIZE, flags);
    for (int i = 0; i < BLOCKS; i++) {
        if (i % 4 != 0 || i >= BLOCKS / 2) {
            dallocx(blocks[i], flags);
            blocks[i] = NULL;
        }
    }
    for (int i = 1; i < MARKED_BLOCKS; i += 2) {
        dallocx(marked[thread][i], flags);
        marked[thread][i] = NULL;
    }
}

static void *build_in_thread(void *thread) {
    build((size_t)thread, 0);
    pthread_barrier_wait(&built);
    for (;;)
        pause();
}

static void *churn(void *unused) {
    void *blocks[CHURNED_BLOCKS] = {0};
    for (;; usleep(200))
        for (int i = 0; i < 64; i++) {
            void **slot = &blocks[below(CHURNED_BLOCKS)];
            if (*slot)
                dallocx(*slot, 0);
            *slot = mallocx(below(64) ? 1 + below(900) : 40000, 0);
        }
    return unused;
}

static void free_all(void **blocks, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (blocks[i])
            dallocx(blocks[i], NO_CACHE);
}

static size_t figure(const char *name) {
    size_t value = 0, size = sizeof value;
    if (mallctl(name, &value, &size, NULL, 0) != 0)
        abort();
    return value;
}

static void command(const char *name) {
    if (mallctl(name, NULL, NULL, NULL, 0) != 0)
        abort();
}

int main(void) {
    pthread_barrier_init(&built, NULL, THREADS + 1);
    for (size_t thread = 1; thread <= THREADS; thread++)
        pthread_create(&(pthread_t){0}, NULL, build_in_thread, (void *)thread);
    unsigned cache;
    mallctl("tcache.create", &cache, &(size_t){sizeof cache}, NULL, 0);
    build(0, EXPLICIT_CACHE(cache));
    pthread_barrier_wait(&built);

    void *live_large = filled(100000, NO_CACHE), *freed_large = filled(100000, NO_CACHE);
    void *live_small = filled(1500, NO_CACHE), *freed_small = filled(1500, NO_CACHE);
    dallocx(freed_large, NO_CACHE);
    dallocx(freed_small, NO_CACHE);
    static char input[BUFSIZ], output[BUFSIZ];
    setvbuf(stdin, input, _IOLBF, sizeof input);
    setvbuf(stdout, output, _IOLBF, sizeof output);
    char line[64] = "";
    do {
        if (strcmp(line, "purge\n") == 0)
            command("arena.4096.purge");
        if (strcmp(line, "empty\n") == 0) {
            free_all(&kept[0][0], sizeof kept / sizeof(void *));
            free_all(&marked[0][0], sizeof marked / sizeof(void *));
        }
        if (strcmp(line, "lose\n") == 0)
            memset(marked[1], 0, sizeof marked[1]);
        if (strcmp(line, "churn\n") == 0)
            for (int i = 0; i < 2; i++)
                pthread_create(&(pthread_t){0}, NULL, churn, NULL);
        mallctl("epoch", NULL, NULL, &(uint64_t){1}, sizeof(uint64_t));
        printf("allocated=%zu marked=%d ", figure("stats.allocated"), (THREADS + 1) * MARKED_BLOCKS / 2);
        printf("cached=%zu ", figure("stats.arenas.4096.tcache_bytes"));
        printf("live_small=%zu live_large=%zu ", (size_t)live_small, (size_t)live_large);
        printf("freed_small=%zu freed_large=%zu\n", (size_t)freed_small, (size_t)freed_large);
    } while (fgets(line, sizeof line, stdin));
}
