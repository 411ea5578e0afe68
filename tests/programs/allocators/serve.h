// Runs a program's `round_of_work` 20 times for each line on stdin, or at once if there is an argument.
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef __cplusplus
#define C_NAME extern "C"
#else
#define C_NAME
#endif
// A frame of its own, under its own name.
#define SITE C_NAME __attribute__((noipa)) void

static inline void *keep(void *block) {
    if (!block)
        abort();
    __asm__ volatile("" : : "r"(block) : "memory");
    return block;
}

// Ends a function, so that its last call is no jump.
#define STAY __asm__ volatile("")

SITE round_of_work(void);

SITE work(void) {
    for (int round = 0; round < 20; round++)
        round_of_work();
    STAY;
}

int main(int count, char **arguments) {
    if (count > 1) {
        work();
        return 7;
    }
    char line[64];
    for (puts("ready"); !fflush(stdout) && fgets(line, sizeof(line), stdin); puts("done"))
        work();
    return 0;
}
