// Events and spans for memsampler. Compile memsampler.c into the program; docs/guide/spans.md has the details.
//
//     memsampler_type resize = memsampler_register("shop", "resize", "tenant,width");
//     memsampler_value values[] = {memsampler_text(tenant), memsampler_number(640)};
//     memsampler_span span = memsampler_begin(resize, values, 2);
//     ...
//     memsampler_end(span);
//
// Any thread may call these, but no signal handler. None of them fails or changes errno.
#ifndef MEMSAMPLER_H
#define MEMSAMPLER_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

// A kind of event or span. With 0, nothing is recorded.
typedef uint32_t memsampler_type;
// An open span. It belongs to the thread that began it. One of all zeroes can be ended, to no effect.
typedef struct {
    uint64_t *lane;
    uint64_t entry;
} memsampler_span;

enum {
    MEMSAMPLER_NUMBER = 1,
    MEMSAMPLER_REAL = 2,
    MEMSAMPLER_TEXT = 3,
};

// As a text's length: it ends at a NUL, which is looked for only while memsampler listens.
#define MEMSAMPLER_UNTIL_NUL UINT32_MAX

// A label of a span, or a field of an event. A text is copied before the call returns.
typedef struct {
    uint32_t kind;
    uint32_t length;
    union {
        int64_t number;
        double real;
        const char *text;
    } as;
} memsampler_value;

// `keys` names up to 8 values, with commas between them, or is NULL. The three together may have 245 bytes. The same
// arguments give the same type again. The first call in a process makes the ring, so make it at start-up.
memsampler_type memsampler_register(const char *provider, const char *name, const char *keys);

// `values` come in the order of the type's keys.
void memsampler_emit(memsampler_type type, const memsampler_value *values, size_t count);

// Until its end, this thread's samples have the label span=NAME, and `values` under the type's keys.
memsampler_span memsampler_begin(memsampler_type type, const memsampler_value *values, size_t count);

// Also ends the spans inside it that are still open, as after a longjmp.
void memsampler_end(memsampler_span span);

static inline memsampler_value memsampler_number(int64_t number) {
    memsampler_value value = {MEMSAMPLER_NUMBER, 0, {number}};
    return value;
}

static inline memsampler_value memsampler_real(double real) {
    memsampler_value value = {MEMSAMPLER_REAL, 0, {0}};
    value.as.real = real;
    return value;
}

// UTF-8 that need not end in a NUL.
static inline memsampler_value memsampler_sized_text(const char *text, size_t length) {
    memsampler_value value = {MEMSAMPLER_TEXT, length < INT32_MAX ? (uint32_t)length : INT32_MAX, {0}};
    value.as.text = text;
    return value;
}

static inline memsampler_value memsampler_text(const char *text) {
    memsampler_value value = {MEMSAMPLER_TEXT, MEMSAMPLER_UNTIL_NUL, {0}};
    value.as.text = text;
    return value;
}

// The rest is no part of the interface. While nobody listens, it spares C and C++ the calls of the two functions.

struct memsampler_thread {
    uint64_t *lane;
    const uint64_t *lease;
};
extern __thread struct memsampler_thread memsampler_thread;

// What a change and an open span add to a lane's state.
#define MEMSAMPLER_STEP ((uint64_t)1 << 32)
#define MEMSAMPLER_LEVEL ((uint64_t)1 << 16)
#define MEMSAMPLER_TYPES 1024
#define MEMSAMPLER_MAX_DEPTH 24

// If someone listens, it puts the old state back, for the function to start over.
static inline int memsampler_change_unheard(uint64_t *lane, uint64_t before, uint64_t after) {
    __atomic_store_n(&lane[1], after, __ATOMIC_RELEASE);
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    if (__builtin_expect(!__atomic_load_n(memsampler_thread.lease, __ATOMIC_RELAXED), 1))
        return 1;
    __atomic_store_n(&lane[1], before, __ATOMIC_RELEASE);
    return 0;
}

static inline memsampler_span memsampler_begin_inline(memsampler_type type, const memsampler_value *values,
                                                      size_t count) {
    uint64_t *lane = memsampler_thread.lane;
    if (__builtin_expect(lane && type - 1 < MEMSAMPLER_TYPES - 1, 1)) {
        uint64_t before = lane[1], depth = (uint32_t)before >> 16;
        memsampler_span span = {lane, before + MEMSAMPLER_STEP + type};
        if (__builtin_expect(depth < MEMSAMPLER_MAX_DEPTH, 1)) {
            __atomic_store_n(&lane[8 + depth], span.entry, __ATOMIC_RELEASE);
            if (memsampler_change_unheard(lane, before, before + MEMSAMPLER_STEP + MEMSAMPLER_LEVEL))
                return span;
        }
    }
    return memsampler_begin(type, values, count);
}

static inline void memsampler_end_inline(memsampler_span span) {
    uint64_t begun = span.entry & ~(MEMSAMPLER_LEVEL - 1);
    // With nothing inside the span, its end follows from its beginning.
    int is_plain = span.lane && span.lane == memsampler_thread.lane && span.lane[1] == begun + MEMSAMPLER_LEVEL;
    if (__builtin_expect(!is_plain, 0) ||
        !memsampler_change_unheard(span.lane, begun + MEMSAMPLER_LEVEL, begun + MEMSAMPLER_STEP))
        memsampler_end(span);
}

#define memsampler_begin(...) memsampler_begin_inline(__VA_ARGS__)
#define memsampler_end(...) memsampler_end_inline(__VA_ARGS__)

#ifdef __cplusplus
}
#endif

#endif
