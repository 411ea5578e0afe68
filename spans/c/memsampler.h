// Events and spans for memsampler. Compile memsampler.c into the program; docs/spans.md has the details.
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
// An open span. It belongs to the thread that began it.
typedef uint64_t memsampler_span;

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

#ifdef __cplusplus
}
#endif

#endif
