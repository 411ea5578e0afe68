// Loads mimalloc beside the C library's malloc at the first request, and leaks from it at the later ones.

#include <dlfcn.h>

#include "serve.h"

static void *library;
static int rounds;

SITE by_malloc(void) {
    keep(malloc(1001));
}

SITE from_library(void) {
    void *(*allocate)(size_t) = dlsym(library, "mi_malloc"), *(*heap)(void) = dlsym(library, "mi_heap_get_default");
    void *(*from_heap)(void *, size_t, size_t) = dlsym(library, "mi_heap_calloc");
    keep(allocate(2000));
    keep(from_heap(heap(), 3, 100));
}

SITE round_of_work(void) {
    library = library ? library : keep(dlopen("libmimalloc.so.2", RTLD_NOW));
    by_malloc();
    if (rounds++ >= 20)
        from_library();
    STAY;
}
