// What the programs of the ledger's tests share. Each prints "ready", and exits at the end of stdin.
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define STEP __attribute__((noipa)) static
#define MIB (1L << 20)

static inline void require(int holds) {
    if (!holds)
        abort();
}

static inline char *map(char *address, long bytes, int flags, int file) {
    char *start = mmap(address, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | flags, file, 0);
    require(start != MAP_FAILED);
    return start;
}

__attribute__((always_inline)) static inline void write_pages(volatile char *start, long bytes) {
    long page = getpagesize();
    for (long offset = 0; offset < bytes; offset += page)
        start[offset] = 1;
}

// Prints a line, and says whether another request has come.
static inline int answer(const char *line) {
    puts(line);
    fflush(stdout);
    return getchar() != EOF;
}
