// An allocator to preload, whose entry points are made of each other.
#include <malloc.h>
#include <string.h>

void *malloc(size_t size) {
    return memalign(16, size);
}

void *calloc(size_t count, size_t size) {
    void *block = malloc(count * size);
    return block ? memset(block, 0, count * size) : NULL;
}
