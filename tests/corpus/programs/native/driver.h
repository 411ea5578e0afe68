// Runs the case that the first argument names. docs/internals/corpus.md has the protocol.
#pragma once

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

// Keeps a function's own frame, so that the answer does not depend on the compiler.
#define FRAME __attribute__((noinline))
#define KIB ((size_t)1024)
#define MIB (1024 * KIB)

struct scenario {
    const char *name;
    // Runs once, before `ready`.
    void (*prepare)(void);
    // Runs ten times a second, with the number of steps before it.
    void (*step)(long number);
};

// `scenarios` ends with an entry without a name.
int drive(const struct scenario *scenarios, int argc, char **argv);

// Writes text to a block, which makes it resident and stops the compiler from removing its allocation.
void *fill(void *block, size_t size);

// A number below `limit`, from a sequence that is the same in each run. For one thread at a time.
size_t pick(size_t limit);

#ifdef __cplusplus
}
#endif
