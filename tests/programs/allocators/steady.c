// Leaks from a pool that maps its own memory, while glibc's heap stays as it is.

#include <sys/mman.h>

#include "serve.h"

__attribute__((noipa)) void *pool_get(size_t size) {
    static char *next;
    if (!next)
        next = mmap(NULL, 1 << 30, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return (next += size) - size;
}

SITE round_of_work(void) {
    keep(memset(pool_get(16384), 1, 16384));
}
