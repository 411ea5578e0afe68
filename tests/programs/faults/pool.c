// A library with an allocator of its own, which nothing calls.
#include <stddef.h>

void *mi_malloc(size_t size) {
    static char room[4096];
    return size <= sizeof(room) ? room : NULL;
}

void mi_free(void *block) {
    *(volatile char *)block = 0;
}
