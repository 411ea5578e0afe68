// A replacement malloc to preload. It never reuses memory, and none of its users here asks for more than these.
#include <stddef.h>

static _Alignas(16) char pool[64 << 20];
static size_t used;

void *malloc(size_t size) {
    return pool + __atomic_fetch_add(&used, (size + 15) & ~(size_t)15, __ATOMIC_RELAXED);
}
void *calloc(size_t count, size_t size) {
    return malloc(count * size);
}
void free(void *block) {
    (void)block;
}
