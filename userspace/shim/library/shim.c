// The wrappers around the allocator. docs/internals/shim.md describes the whole.
//
// This code has no imports, relocations, constructors or initialized data, so two calls of mmap are enough to load it.
// It calls nothing but the real allocator and makes no system call, so errno is always the allocator's.

#include "base.h"
#include "control.h"
#include "poisson.h"
#include "threads.h"
#include "filter.h"

#define SITE __attribute__((visibility("hidden"))) void
SITE memsampler_allocated(void *block, u64 size, u64 weight, u64 function);
SITE memsampler_freed(void *block);
SITE memsampler_kept(void *block);
PROBE_SITE(memsampler_allocated);
PROBE_SITE(memsampler_freed);
PROBE_SITE(memsampler_kept);

// A wrapper has the type of the function that it wraps.
#define REAL(wrapper, function) ((__typeof__(&wrapper))memsampler_control.real[function])

// A call of the allocator that is under way.
struct call {
    u64 size;
    // NEVER unless it is a sample.
    u64 interval;
    // The mark to take away at the end.
    u64 *inside;
};

INLINE struct call enter(u64 size) {
    struct call call = {size, NEVER, NULL};
    struct thread *thread;
    if (size < memsampler_control.min_size)
        return call;
    if (unlikely(!is_at_home(&thread)) && !(thread = find_or_claim_thread())) {
        call.interval = decide_alone(size);
        return call;
    }
    if (likely(thread->countdown > size)) {
        thread->countdown -= size;
    } else {
        call.interval = thread->interval;
        redraw(thread);
    }
    // One entry point has called another. The bytes that this call counted down were not the outer call's, so
    // dropping its sample leaves the outer call's chance as it was.
    if (unlikely(thread->inside == own_mark()))
        return (struct call){size, NEVER, NULL};
    thread->inside = own_mark();
    call.inside = &thread->inside;
    return call;
}

OUTLINE void report_allocated(void *block, u64 size, u64 interval, enum function function) {
    u64 random = add(memsampler_counters.samples, 1);
    u64 weight = weigh(size, interval, next_random(&random));
    add(memsampler_counters.weight, weight);
    remember(block);
    memsampler_allocated(block, size, weight, function);
}

INLINE void *leave(struct call call, void *block, enum function function) {
    if (call.inside)
        *call.inside = 0;
    if (unlikely(call.interval != NEVER) && block)
        report_allocated(block, call.size, call.interval, function);
    return block;
}

OUTLINE bool report_if_sampled(void *block) {
    if (!block || !forget(block))
        return false;
    add(memsampler_counters.freed, 1);
    memsampler_freed(block);
    return true;
}

// Comes before the real call, after which another thread may be given the same address.
INLINE bool release(void *block) {
    return unlikely(may_be_sampled(block)) && report_if_sampled(block);
}

OUTLINE void report_kept(void *block) {
    remember(block);
    add(memsampler_counters.kept, 1);
    memsampler_kept(block);
}

// NULL for a size of 0 means that the block was freed. Any other NULL is a failure, which leaves the block alone.
INLINE void *leave_resize(struct call call, void *released, void *block, enum function function) {
    if (unlikely(released && !block && call.size))
        report_kept(released);
    return leave(call, block, function);
}

// Saturates, and the real call then fails.
INLINE u64 product(u64 count, u64 size) {
    u64 bytes;
    return __builtin_mul_overflow(count, size, &bytes) ? U64_MAX : bytes;
}

__attribute__((noinline)) void *memsampler_malloc(u64 size) {
    struct call call = enter(size);
    return leave(call, REAL(memsampler_malloc, FUNCTION_MALLOC)(size), FUNCTION_MALLOC);
}

// For a malloc that is known to call no other entry point, and so needs no mark and no return through the shim.
void *memsampler_leaf_malloc(u64 size) {
    struct thread *thread;
    if (likely(size >= memsampler_control.min_size)) {
        if (unlikely(!is_at_home(&thread) || thread->countdown <= size))
            return memsampler_malloc(size);
        thread->countdown -= size;
    }
    return REAL(memsampler_malloc, FUNCTION_MALLOC)(size);
}

void *memsampler_calloc(u64 count, u64 size) {
    struct call call = enter(product(count, size));
    return leave(call, REAL(memsampler_calloc, FUNCTION_CALLOC)(count, size), FUNCTION_CALLOC);
}

void *memsampler_realloc(void *old, u64 size) {
    void *released = release(old) ? old : NULL;
    struct call call = enter(size);
    return leave_resize(call, released, REAL(memsampler_realloc, FUNCTION_REALLOC)(old, size), FUNCTION_REALLOC);
}

void *memsampler_reallocarray(void *old, u64 count, u64 size) {
    void *released = release(old) ? old : NULL;
    struct call call = enter(product(count, size));
    void *block = REAL(memsampler_reallocarray, FUNCTION_REALLOCARRAY)(old, count, size);
    return leave_resize(call, released, block, FUNCTION_REALLOCARRAY);
}

void *memsampler_aligned_alloc(u64 alignment, u64 size) {
    struct call call = enter(size);
    return leave(call, REAL(memsampler_aligned_alloc, FUNCTION_ALIGNED_ALLOC)(alignment, size), FUNCTION_ALIGNED_ALLOC);
}

void *memsampler_memalign(u64 alignment, u64 size) {
    struct call call = enter(size);
    return leave(call, REAL(memsampler_memalign, FUNCTION_MEMALIGN)(alignment, size), FUNCTION_MEMALIGN);
}

int memsampler_posix_memalign(void **block, u64 alignment, u64 size) {
    struct call call = enter(size);
    int error = REAL(memsampler_posix_memalign, FUNCTION_POSIX_MEMALIGN)(block, alignment, size);
    leave(call, error ? NULL : *block, FUNCTION_POSIX_MEMALIGN);
    return error;
}

void *memsampler_valloc(u64 size) {
    struct call call = enter(size);
    return leave(call, REAL(memsampler_valloc, FUNCTION_VALLOC)(size), FUNCTION_VALLOC);
}

void *memsampler_pvalloc(u64 size) {
    struct call call = enter(size);
    return leave(call, REAL(memsampler_pvalloc, FUNCTION_PVALLOC)(size), FUNCTION_PVALLOC);
}

void memsampler_free(void *block);

OUTLINE void free_maybe_sampled(void *block) {
    report_if_sampled(block);
    REAL(memsampler_free, FUNCTION_FREE)(block);
}

// Both ways out are jumps, so the usual one sets up no frame.
void memsampler_free(void *block) {
    if (unlikely(may_be_sampled(block)))
        free_maybe_sampled(block);
    else
        REAL(memsampler_free, FUNCTION_FREE)(block);
}

void memsampler_cfree(void *block) {
    release(block);
    REAL(memsampler_cfree, FUNCTION_CFREE)(block);
}

void memsampler_free_sized(void *block, u64 size) {
    release(block);
    REAL(memsampler_free_sized, FUNCTION_FREE_SIZED)(block, size);
}

void memsampler_free_aligned_sized(void *block, u64 alignment, u64 size) {
    release(block);
    REAL(memsampler_free_aligned_sized, FUNCTION_FREE_ALIGNED_SIZED)(block, alignment, size);
}

#include "other_wrappers.h"
