// Workloads for the malloc metrics.

STEP void by_malloc(void) {
    keep(malloc(1001));
}

STEP void by_calloc(void) {
    keep(calloc(3, 334));
}

STEP void by_realloc(void) {
    void *volatile none = NULL;
    keep(realloc(keep(realloc(none, 10)), 1003));
}

STEP void by_reallocarray(void) {
    keep(reallocarray(keep(malloc(1)), 4, 251));
}

STEP void by_aligned_alloc(void) {
    keep(aligned_alloc(64, 1024));
}

STEP void by_memalign(void) {
    keep(memalign(8, 1006));
}

STEP void by_posix_memalign(void) {
    void *block;
    check(posix_memalign(&block, 16, 1000) || posix_memalign(&block, 256, 7));
}

STEP void by_valloc(void) {
    keep(valloc(1000));
    keep(pvalloc(8));
}

STEP void by_strdup(void) {
    keep(strdup("12345678"));
}

STEP void by_mmap_threshold(void) {
    keep(realloc(keep(malloc(MIB)), 2 * MIB));
}

STEP void survives_failure(void) {
    volatile size_t impossible = SIZE_MAX / 4;
    void *block = keep(malloc(1011)), *other;
    check(realloc(block, impossible) || malloc(impossible) || calloc(impossible, 8) || !posix_memalign(&other, 3, 8));
}

STEP void frees_all(void) {
    volatile size_t nothing = 0;
    free(keep(malloc(500)));
    free(keep(realloc(keep(calloc(1, 100)), 300)));
    check(realloc(keep(malloc(100)), nothing) != NULL);
}

STEP void family(void) {
    void (*const ways[])(void) = {by_malloc,        by_calloc,         by_realloc,        by_reallocarray,
                                  by_aligned_alloc, by_memalign,       by_posix_memalign, by_valloc,
                                  by_strdup,        by_mmap_threshold, survives_failure,  frees_all};
    for (int round = 0; round < 100; round++)
        for (size_t i = 0; i < sizeof(ways) / sizeof(*ways); i++)
            ways[i]();
}

STEP void small_blocks(void) {
    keep(malloc(96));
}

STEP void large_blocks(void) {
    keep(malloc(4000));
}

STEP void nested_blocks(void) {
    void *volatile none = NULL;
    keep(realloc(none, 1000));
}

// A strict period, which would alias with a fixed stride.
STEP void mixed(void) {
    for (int i = 0; i < 50000; i++) {
        small_blocks();
        large_blocks();
        nested_blocks();
    }
}

STEP void *holds_at_peak(void) {
    return keep(malloc(30000));
}

STEP void holds_after_peak(void) {
    keep(malloc(10000));
}

STEP void peak(void) {
    void *blocks[100];
    by_malloc();
    for (int i = 0; i < 100; i++)
        blocks[i] = holds_at_peak();
    for (int i = 0; i < 100; i++)
        free(blocks[i]);
    for (int i = 0; i < 100; i++)
        holds_after_peak();
}

STEP void churning(void) {
    void *blocks[8];
    for (int i = 0; i < 8; i++)
        blocks[i] = keep(malloc(64 + 100 * i));
    for (int i = 0; i < 8; i++)
        free(blocks[i]);
}

STEP void leaking(void) {
    memset(keep(malloc(200)), 1, 200);
}

static long nanoseconds(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * 1000000000L + now.tv_nsec;
}

// For a second, as fast as it can, but leaking at most 10,000 blocks.
STEP void churn(void) {
    long start = nanoseconds(CLOCK_MONOTONIC), leaked = 0, elapsed;
    for (answer[0] = 0; (elapsed = nanoseconds(CLOCK_MONOTONIC) - start) < 1000000000; answer[0]++) {
        churning();
        if (answer[0] % 16 == 0 && leaked < elapsed / 100000) {
            leaking();
            leaked++;
        }
    }
    answer[1] += leaked;
}

static void *run_pairs(void *count) {
    for (long i = 0; i < (long)count; i++) {
        void *volatile block = malloc(64);
        free(block);
    }
    return NULL;
}

// Answers with the picoseconds of CPU time that a pair takes. The arguments are the pairs and the threads.
STEP void pairs(void) {
    long count = atol(arguments[2]), others = atol(arguments[3]) - 1;
    pthread_t other;
    long start = nanoseconds(CLOCK_PROCESS_CPUTIME_ID);
    check(others && pthread_create(&other, NULL, run_pairs, (void *)count));
    run_pairs((void *)count);
    check(others && pthread_join(other, NULL));
    answer[0] = (nanoseconds(CLOCK_PROCESS_CPUTIME_ID) - start) * 1000 / count / (others + 1);
}

STEP void early(void) {
    keep(malloc(7000));
}

STEP void late(void) {
    keep(malloc(9000));
}

STEP void phases(void) {
    early();
    usleep(3000000);
    late();
}

STEP void *replacing(long round) {
    return memset(keep(malloc(100 + round % 7 * 50)), 1, 8);
}

// For as many seconds as the second argument says, at full speed. It replaces the entries of a cache as large as the
// first, so their frees come long after any burst, and once in 5,000 rounds it leaks.
STEP void busy(void) {
    long entries = atol(arguments[2]), end = nanoseconds(CLOCK_MONOTONIC) + atol(arguments[3]) * 1000000000;
    void **cache = keep(calloc(entries, sizeof(*cache)));
    // Volatile, or the compiler gives every 5,000th round a call of its own, which is another stack.
    for (volatile long round = 0; round % 5000 || nanoseconds(CLOCK_MONOTONIC) < end; round++) {
        free(cache[round % entries]);
        cache[round % entries] = replacing(round);
        if (round % 5000 == 0)
            leaking();
    }
    for (long entry = 0; entry < entries; entry++)
        free(cache[entry]);
    free(cache);
}

static void *(*volatile bound_malloc)(size_t);
static void (*volatile bound_free)(void *);

static void bind_pointers(void) {
    bound_malloc = malloc;
    bound_free = free;
}

// For six seconds, either frees or leaks through a pointer that was bound before the attach.
STEP void bypass(void) {
    for (int i = 0; i < 600; i++, usleep(10000)) {
        if (strcmp(arguments[2], "frees"))
            memset(keep(bound_malloc(20000)), 1, 20000);
        else
            bound_free(keep(malloc(20000 + i % 50 * 16)));
    }
}

// Replaces the entries of a cache. The arguments are its size, the replacements a second, and the seconds.
STEP void paced(void) {
    static void **cache;
    long entries = atol(arguments[2]), rate = atol(arguments[3]), start = nanoseconds(CLOCK_MONOTONIC);
    cache = cache ?: keep(calloc(entries, sizeof(*cache)));
    for (long round = 0; round < rate * atol(arguments[4]); round++) {
        free(cache[round % entries]);
        cache[round % entries] = replacing(0);
        while (round % 100 == 0 && nanoseconds(CLOCK_MONOTONIC) - start < round * 1000000000 / rate)
            usleep(200);
    }
}

// Slowly, since each quarter of the growth needs a census, even on a busy machine.
STEP void buffer(void) {
    char *text = NULL;
    for (long size = 20000; size <= 600 * 20000; size += 20000, usleep(20000))
        memset((text = keep(realloc(text, size))) + size - 20000, 1, 20000);
}

// Moves one large block about, a hundred times a second, until the process ends.
STEP void *moves(void *block) {
    for (long size = 32 * MIB;; usleep(10000)) {
        char *room = keep(mmap(NULL, size, PROT_NONE, ANONYMOUS, -1, 0));
        block = keep(mremap(block, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, room));
    }
    return block;
}

STEP void moving(void) {
    pthread_t thread;
    char *block = keep(mmap(NULL, 32 * MIB, READ_WRITE, ANONYMOUS, -1, 0));
    touch(block, 32 * MIB);
    check(pthread_create(&thread, NULL, moves, block));
}

STEP void step(void) {
    static void *volatile held;
    sleep(4);
    memset(held = malloc(50 * MIB), 1, 50 * MIB);
    sleep(6);
}
