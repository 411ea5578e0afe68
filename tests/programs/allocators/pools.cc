// Custom allocators: a pool that sits on malloc, a class, and an `operator new` that never calls malloc.

#include <new>

#include "serve.h"

#define FUNCTION __attribute__((noipa))

static const size_t SLAB = 16384;
static const size_t LARGE = 4096;

struct pool {
    char *next, *end;
};

// The first block of each slab has the slab's own address. It leaves by a return, a tail call or an exception.
C_NAME FUNCTION void *pool_get(pool *from, size_t size) {
    if (__builtin_expect(size > 1 << 30, 0))
        throw std::bad_alloc();
    if (size >= LARGE)
        return malloc(size);
    if ((size_t)(from->end - from->next) < size)
        from->end = (from->next = (char *)keep(malloc(SLAB))) + SLAB;
    return (from->next += size) - size;
}

C_NAME FUNCTION void pool_put(pool *, void *block) {
    keep(block);
}

C_NAME FUNCTION void *pool_zeroed(size_t count, size_t size, pool *from) {
    return memset(pool_get(from, count * size), 0, count * size);
}

C_NAME FUNCTION void *pool_grow(pool *from, void *block, size_t old, size_t size) {
    void *grown = pool_get(from, size);
    memcpy(grown, block, old);
    return keep(grown);
}

static char arena[1 << 20];
static size_t used;

namespace shop {
struct Nodes {
    FUNCTION void *take();
    FUNCTION void give(void *node);
    FUNCTION void give(void *node, bool is_dirty);
};

void *Nodes::take() {
    return &arena[(used += 48) - 48];
}

void Nodes::give(void *node) {
    keep(node);
}

void Nodes::give(void *node, bool) {
    keep(node);
}
} // namespace shop

FUNCTION void *operator new(size_t size) {
    if (size > sizeof(arena) - used)
        throw std::bad_alloc();
    return &arena[(used += size) - size];
}

FUNCTION void operator delete(void *) noexcept {
}
FUNCTION void operator delete(void *, size_t) noexcept {
}

// As in a program that has both Go and C.
__attribute__((used, section(".go.buildinfo"))) static const char build_info[] = "Go";
FUNCTION void *go_function(size_t size) __asm__("main.get");
void *go_function(size_t size) {
    return keep(&arena[size]);
}

static pool the_pool;

SITE from_pool(void) {
    keep(pool_get(&the_pool, 1000));
    pool_put(&the_pool, keep(pool_get(&the_pool, 100)));
    STAY;
}

SITE through_tail_calls(void) {
    keep(pool_get(&the_pool, 5000));
    keep(pool_zeroed(3, 100, &the_pool));
}

SITE growing(void) {
    void *block = keep(pool_grow(&the_pool, keep(pool_get(&the_pool, 10)), 10, 700));
    try {
        keep(pool_grow(&the_pool, block, 700, (size_t)1 << 40));
    } catch (const std::bad_alloc &) {
    }
}

SITE after_a_catch(void) {
    keep(malloc(77));
}

SITE from_class(void) {
    shop::Nodes nodes;
    keep(nodes.take());
    nodes.give(keep(nodes.take()));
    STAY;
}

SITE by_new(void) {
    keep(operator new(400));
    operator delete(keep(operator new(32)), 32);
    try {
        keep(operator new(1 << 30));
    } catch (const std::bad_alloc &) {
    }
}

SITE round_of_work(void) {
    from_pool();
    through_tail_calls();
    growing();
    after_a_catch();
    from_class();
    by_new();
    STAY;
}
