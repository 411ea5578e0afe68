// Builds the heap that argv[1] names, at the scale in argv[2], and then answers one-letter commands on stdin.
// Each answer is a line: in use, free, mapped blocks, then any addresses that the heap's builder noted.
#define _GNU_SOURCE
#include <malloc.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#if !__GLIBC_PREREQ(2, 33)
#define mallinfo2 mallinfo
#endif

#define KB ((size_t)1 << 10)
#define MB ((size_t)1 << 20)
#define THREADS 4

static size_t scale, page;
static uintptr_t notes[16];
static int note_count;
static pthread_barrier_t built;
static __thread uint64_t seed = 88172645463325252u;

static size_t below(size_t limit) {
    seed ^= seed << 13, seed ^= seed >> 7, seed ^= seed << 17;
    return seed % limit;
}

static void *note(void *address) {
    notes[note_count++] = (uintptr_t)address;
    return address;
}

static void *filled(size_t size) {
    return memset(malloc(size), 0x5a, size);
}

static void *own_mapping(size_t size) {
    void *start = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return memset(start, 0x5a, size);
}

// Allocates `bytes` in blocks of `least` to `most`, and frees all but one in `keep`, or all if that is 0.
static void fragment(size_t bytes, size_t least, size_t most, size_t keep) {
    size_t count = bytes / ((least + most) / 2);
    void **blocks = own_mapping(count * sizeof *blocks);
    for (size_t i = 0; i < count; i++)
        blocks[i] = filled(least + below(most - least + 1));
    for (size_t i = 0; i < count; i++)
        if (keep == 0 || i % keep != keep - 1)
            free(blocks[i]);
    munmap(blocks, count * sizeof *blocks);
}

static void few_holes(void) {
    fragment(scale, 60 * KB, 100 * KB, 8);
}
static void many_holes(void) {
    fragment(scale, 140, 400, 2);
}
static void fastbins(void) {
    fragment(scale, 8, 120, 512);
}
static void fastbins_below_top(void) {
    fragment(scale, 64, 64, 0);
}
static void leak(void) {
    fragment(scale, 200, 200, 1);
}

static void untouched(void) {
    for (size_t done = 0; done < scale; done += 200 * KB) {
        void *freed = malloc(100 * KB);
        if (!malloc(100 * KB))
            abort();
        if (done % (400 * KB))
            free(freed);
    }
    note(malloc(scale));
}

static void foreign_sbrk(void) {
    for (int i = 0; i < 3; i++) {
        fragment(scale / 3, 140, 400, 2);
        fragment(2 * MB, 1000, 1000, 1);
        memset(sbrk(100 * KB + 8), 0x5a, 100 * KB + 8);
    }
    fragment(MB, 1000, 1000, 1);
}

static void blocked_brk(void) {
    fragment(MB, 140, 400, 2);
    void *end = (void *)(((uintptr_t)sbrk(0) + page - 1) & -page);
    mmap(end, page, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    note(own_mapping(MB));
    many_holes();
}

// Blocks and the program's own mappings alternate, so the kernel merges them.
static void mapped(void) {
    mallopt(M_MMAP_THRESHOLD, 128 * KB);
    for (size_t done = 0; done < scale; done += 160 * KB) {
        filled(130 * KB + below(60 * KB));
        void *own = own_mapping(2 * page);
        if (done == 0)
            note(own);
    }
}

static void aligned_and_remapped(void) {
    mallopt(M_MMAP_THRESHOLD, 128 * KB);
    for (size_t alignment = 32; alignment <= 4 * MB; alignment *= 2) {
        memset(memalign(alignment, MB), 0x5a, MB);
        memset(realloc(memalign(alignment, MB), 3 * MB), 0x5a, 3 * MB);
        memset(realloc(memalign(alignment, 2 * MB), 300 * KB), 0x5a, 300 * KB);
        memset(realloc(filled(MB), 2 * MB), 0x5a, 2 * MB);
    }
}

static void imitations(void) {
    mallopt(M_MMAP_THRESHOLD, 128 * KB);
    // Every page of a real block starts like a mapped block.
    char *block = filled(8 * MB);
    for (char *at = (char *)(((uintptr_t)block + page) & -page); at + page < block + 8 * MB; at += page)
        memcpy(at, (size_t[]){0, page | 2}, 16);
    // So does a mapping of the program's own.
    char *own = own_mapping(MB + page);
    mprotect(own, page, PROT_NONE);
    memcpy(note(own + page), (size_t[]){0, MB | 2}, 16);
    // And a pair of integers does, in front of a reservation such as a garbage collector's.
    char *reserved = mmap(NULL, 17ul << 30, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(reserved + page, page, PROT_READ | PROT_WRITE);
    memcpy(reserved + page, (int[]){0, 0, 2, 4}, 16);
    // Live blocks are full of what look like free chunks.
    for (size_t done = 0; done < scale; done += 512) {
        void *freed = filled(200);
        size_t *live = malloc(288);
        for (int i = 0; i < 36; i++)
            live[i] = (size_t[]){32, 33, 32, 32}[i % 4];
        *(void **)freed = own, own = freed;
    }
    while ((uintptr_t)own + page != notes[0]) {
        void *next = *(void **)own;
        free(own);
        own = next;
    }
}

// Notes five live blocks and then three freed ones.
static void fates(void) {
    note(filled(24));
    note(calloc(1, 5000));
    note(memalign(4096, 5000));
    note(malloc(8 * MB));
    note(memalign(MB, 8 * MB));
    void *binned = note(filled(5000));
    filled(5000);
    void *replaced = note(filled(9000));
    filled(5000);
    free(note(filled(8 * MB)));
    free(binned);
    free(replaced);
    filled(7000);
}

// Keeps 1000 blocks of each of three sizes. As many are freed, into the thread's cache, the fastbins and the bins.
static void cached(void) {
    static __thread void *freed[3000];
    for (int i = 0; i < 3000; i++) {
        size_t size = (size_t[]){56, 648, 3000}[i % 3];
        freed[i] = filled(size);
        memset(malloc(size), 0, size);
    }
    for (int i = 0; i < 3000; i++)
        free(freed[i]);
}

static void *churned[THREADS + 1][256];

// Keeps under 1 MB alive, and never rests.
static void *churn(void *slots) {
    for (;;) {
        void **slot = (void **)slots + below(256);
        free(*slot);
        *slot = filled(8 + below(below(4) ? 200 : 3000));
    }
    return NULL;
}

static const struct {
    const char *name;
    void (*build)(void);
} HEAPS[] = {
#define HEAP(build)                                                                                                    \
    { #build, build }
    HEAP(few_holes),    HEAP(many_holes),
    HEAP(fastbins),     HEAP(fastbins_below_top),
    HEAP(leak),         HEAP(untouched),
    HEAP(foreign_sbrk), HEAP(blocked_brk),
    HEAP(mapped),       HEAP(aligned_and_remapped),
    HEAP(imitations),   HEAP(fates),
    HEAP(cached),
};

static void (*build)(void);
static int busy;

static void *build_in_thread(void *slots) {
    build();
    pthread_barrier_wait(&built);
    if (busy)
        churn(slots);
    for (;;)
        pause();
}

// Formats by hand, since stdio's buffer would be one more block.
static void answer(void) {
    struct mallinfo2 info = mallinfo2();
    char line[512];
    int length =
        sprintf(line, "%zu %zu %zu", (size_t)info.uordblks + info.hblkhd, (size_t)info.fordblks, (size_t)info.hblks);
    for (int i = 0; i < note_count; i++)
        length += sprintf(line + length, " %zu", (size_t)notes[i]);
    line[length++] = '\n';
    if (write(1, line, length) != length)
        exit(1);
}

// argv[3] may hold the words "threads" and "busy".
int main(int argc, char **argv) {
    if (argc != 4)
        return 2;
    // Otherwise khugepaged could change what is resident under a test.
    prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
    page = sysconf(_SC_PAGESIZE);
    scale = strtoul(argv[2], NULL, 10) * MB;
    busy = strstr(argv[3], "busy") != NULL;
    for (size_t i = 0; i < sizeof HEAPS / sizeof *HEAPS; i++)
        if (strcmp(HEAPS[i].name, argv[1]) == 0)
            build = HEAPS[i].build;
    int threaded = strstr(argv[3], "threads") != NULL;
    if (threaded) {
        scale /= THREADS;
        pthread_barrier_init(&built, NULL, THREADS + 1);
        for (int i = 0; i < THREADS; i++)
            pthread_create(&(pthread_t){0}, NULL, build_in_thread, churned[i]);
        pthread_barrier_wait(&built);
    } else {
        build();
    }
    answer();
    if (busy && !threaded) {
        // This one never looks at stdin, so it ends itself if the test does not.
        alarm(300);
        churn(churned[THREADS]);
    }
    for (char command; read(0, &command, 1) == 1; answer()) {
        if (command == 't')
            malloc_trim(0);
        if (command == 'x')
            execv("/proc/self/exe", (char *[]){argv[0], "leak", "4", "", NULL});
    }
    return 0;
}
