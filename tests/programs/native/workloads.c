// Workloads with known answers. `workloads NAME` prints "ready", runs NAME once for each line on stdin, answers "done"
// with up to two numbers, and exits at the end of stdin. It is built without frame pointers.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/shm.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define STEP __attribute__((noipa)) static
#define MIB (1L << 20)
#define READ_WRITE (PROT_READ | PROT_WRITE)
#define ANONYMOUS (MAP_PRIVATE | MAP_ANONYMOUS)

static long answer[2];
static char **arguments;
static long page_size;

// Also keeps a call from becoming a jump, which would take its caller off the stack.
__attribute__((always_inline)) static inline void *keep(volatile void *result) {
    if (!result || result == MAP_FAILED)
        abort();
    __asm__ volatile("" : : "r"(result) : "memory");
    return (void *)result;
}

static void check(long failed) {
    if (failed)
        abort();
}

static void touch(char *start, long bytes) {
    for (long offset = 0; offset < bytes; offset += page_size)
        ((volatile char *)start)[offset] = 1;
}

// The middle of a larger mapping, so that it merges with no other.
static char *map_aligned(long bytes, int protection) {
    long huge_page = page_size / 8 * page_size, alignment = huge_page < 32 * MIB ? huge_page : 32 * MIB;
    char *room = keep(mmap(NULL, bytes + 2 * alignment, PROT_NONE, ANONYMOUS, -1, 0));
    char *start = (char *)(((uintptr_t)room + alignment) & -alignment);
    keep(mmap(start, bytes, protection, ANONYMOUS | MAP_FIXED, -1, 0));
    // The known answers are no multiples of a larger one.
    if (huge_page > 2 * MIB)
        madvise(start, bytes, MADV_NOHUGEPAGE);
    return start;
}

#include "allocations.h"
#include "lifecycle.h"
#include "mappings.h"

static const struct {
    const char *name;
    void (*run)(void);
} WORKLOADS[] = {
    {"family", family}, {"mixed", mixed},     {"peak", peak},   {"churn", churn},      {"threads", threads},
    {"deep", deep},     {"layers", layers},   {"pages", pages}, {"random", shuffle},   {"fork", forks},
    {"exec", execs},    {"spin", spin},       {"pairs", pairs}, {"seccomp", filtered}, {"hostile", hostile},
    {"phases", phases}, {"brief", brief},     {"large", large}, {"busy", busy},        {"buffer", buffer},
    {"step", step},     {"every", every},     {"paced", paced}, {"bypass", bypass},    {"huge", touches_huge_pages},
    {"moving", moving}, {"scatter", scatter},
};

int main(int count, char **words) {
    arguments = words;
    page_size = sysconf(_SC_PAGESIZE);
    setvbuf(stdout, NULL, _IOLBF, 0);
    for (size_t i = 0; count > 1 && i < sizeof(WORKLOADS) / sizeof(*WORKLOADS); i++) {
        if (strcmp(words[1], WORKLOADS[i].name))
            continue;
        if (WORKLOADS[i].run == filtered)
            install_filter();
        if (WORKLOADS[i].run == bypass)
            bind_pointers();
        puts("ready");
        for (char c; read(0, &c, 1) == 1;) {
            WORKLOADS[i].run();
            printf("done %ld %ld\n", answer[0], answer[1]);
        }
        return 3;
    }
    return 2;
}
