// Leaks through the C library's functions, and through those of whichever other allocators are there.
#pragma once

#include <malloc.h>

#include "serve.h"

#define MAYBE C_NAME __attribute__((weak))
MAYBE void *mallocx(size_t, int);
MAYBE void *rallocx(void *, size_t, int);
MAYBE void dallocx(void *, int);
MAYBE void sdallocx(void *, size_t, int);
MAYBE void *_rjem_malloc(size_t);
MAYBE void *_rjem_rallocx(void *, size_t, int);
MAYBE void _rjem_sdallocx(void *, size_t, int);
MAYBE void *mi_zalloc_aligned(size_t, size_t);
MAYBE void *mi_reallocn(void *, size_t, size_t);
MAYBE void *mi_malloc_small(size_t);
MAYBE void mi_free_size(void *, size_t);
MAYBE char *mi_strndup(const char *, size_t);
MAYBE void *tc_malloc(size_t);
MAYBE void *tc_realloc(void *, size_t);
MAYBE void tc_free_sized(void *, size_t);

SITE by_malloc(void) {
    keep(malloc(1001));
    free(keep(malloc(300000)));
    STAY;
}

SITE by_calloc(void) {
    keep(calloc(2, 501));
}

SITE by_realloc(void) {
    keep(realloc(keep(malloc(10)), 1003));
}

SITE by_aligned(void) {
    void *block = NULL;
    keep(aligned_alloc(64, 1024));
    keep(memalign(128, 1000));
    keep(posix_memalign(&block, 256, 100) ? NULL : block);
}

SITE by_strdup(void) {
    keep(strdup((const char *)keep((void *)"eight ch")));
}

// Each leaks 2,000 bytes, and frees 150.
SITE by_own_interface(void) {
    if (mallocx) {
        keep(rallocx(keep(mallocx(50, 0)), 2000, 0));
        sdallocx(keep(malloc(60)), 60, 0);
        dallocx(keep(mallocx(40, 0)), 0);
    } else if (_rjem_malloc) {
        keep(_rjem_rallocx(keep(_rjem_malloc(50)), 2000, 0));
        _rjem_sdallocx(keep(_rjem_malloc(100)), 100, 0);
    } else if (mi_free_size) {
        char text[1000];
        keep(mi_reallocn(keep(mi_zalloc_aligned(50, 64)), 4, 400));
        keep(mi_strndup((char *)memset(text, 'x', sizeof(text)), 399));
        mi_free_size(keep(mi_malloc_small(100)), 100);
    } else if (tc_malloc) {
        keep(tc_realloc(keep(tc_malloc(50)), 2000));
        tc_free_sized(keep(malloc(100)), 100);
    } else {
        keep(realloc(keep(malloc(150)), 2000));
    }
    STAY;
}

static inline void use_functions(void) {
    by_malloc();
    by_calloc();
    by_realloc();
    by_aligned();
    by_strdup();
    by_own_interface();
}
