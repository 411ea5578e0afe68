// The wrappers of the functions in others.h. Each passes on four registers, whatever its function takes.
#pragma once

typedef void *any_function(u64 a, u64 b, u64 c, u64 d);

INLINE any_function *real(enum function function) {
    return memsampler_control.real[function];
}

OUTLINE void *allocate(u64 a, u64 b, u64 c, u64 d, u64 size, enum function function) {
    struct call call = enter(size);
    return leave(call, real(function)(a, b, c, d), function);
}

OUTLINE void *resize(u64 a, u64 b, u64 c, u64 d, u64 size, enum function function) {
    void *released = release((void *)a) ? (void *)a : NULL;
    struct call call = enter(size);
    return leave_resize(call, released, real(function)(a, b, c, d), function);
}

OUTLINE void *store(u64 a, u64 b, u64 c, u64 d, enum function function) {
    struct call call = enter(c);
    void *error = real(function)(a, b, c, d);
    leave(call, (int)(u64)error ? NULL : *(void **)a, function);
    return error;
}

OUTLINE void *allocate_for_new(u64 first, u64 second, u64 size, enum function source, enum function function) {
    struct call call = enter(size);
    return leave(call, real(source)(first, second, 0, 0), function);
}

// Of the copy. mimalloc accepts NULL.
OUTLINE u64 string_size(u64 string, u64 limit) {
    u64 length = 0;
    while (string && length < limit && ((volatile char *)string)[length])
        length++;
    return length + 1;
}

#define ALLOCATE(size) return allocate(a, b, c, d, size, self)
#define RESIZE(size) return resize(a, b, c, d, size, self)
#define STORE return store(a, b, c, d, self)
#define FREE                                                                                                           \
    release((void *)a);                                                                                                \
    return real(self)(a, b, c, d)

// The target's unwinder may not know this library, so no exception must meet one of its frames. The block comes from
// the same allocator's `source`, which cannot throw. If that fails, a jump to the real function leaves no frame behind,
// and that calls the new_handler or throws.
#define NEW(source, first, second)                                                                                     \
    void *block = allocate_for_new(first, second, a, source, self);                                                    \
    if (likely(block))                                                                                                 \
        return block;                                                                                                  \
    __attribute__((musttail)) return real(self)(a, b, c, d)

#define OTHER(name, body)                                                                                              \
    void *memsampler_##name(u64 a, u64 b, u64 c, u64 d) {                                                              \
        const enum function self = OTHER_##name;                                                                       \
        body;                                                                                                          \
    }
#include "others.h"
