#include "driver.h"

#include <malloc.h>
#include <poll.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum {
    STEP_MILLISECONDS = 100
};

void *fill(void *block, size_t size) {
    if (!block)
        abort();
    return memset(block, 'x', size);
}

size_t pick(size_t limit) {
    static uint64_t state = 1;
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (state >> 33) % limit;
}

static long milliseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static long setting(const char *name, long otherwise) {
    const char *text = getenv(name);
    return text ? atol(text) : otherwise;
}

static bool has_input_before(long deadline) {
    struct pollfd input = {.fd = 0, .events = POLLIN};
    long left = deadline - milliseconds();
    return poll(&input, 1, left > 0 ? left : 0) > 0;
}

static void run(const struct scenario *scenario) {
    long number = 0;
    if (scenario->prepare)
        scenario->prepare();
    while (number < setting("CORPUS_HEAD_START", 0))
        scenario->step(number++);
    puts("ready");

    long due = milliseconds();
    long end = due + 1000 * setting("CORPUS_SECONDS", 600);
    for (; due < end && !has_input_before(due); due += STEP_MILLISECONDS)
        scenario->step(number++);

    char line[64];
    while (fgets(line, sizeof line, stdin)) {
        if (strcmp(line, "step\n") == 0)
            scenario->step(number++);
        if (strcmp(line, "release\n") == 0)
            malloc_trim(0);
        puts("done");
    }
}

int drive(const struct scenario *scenarios, int argc, char **argv) {
    setlinebuf(stdout);
    for (; argc == 2 && scenarios->name; scenarios++) {
        if (strcmp(scenarios->name, argv[1]) == 0) {
            run(scenarios);
            return 0;
        }
    }
    fprintf(stderr, "usage: %s CASE\n", argv[0]);
    return 2;
}
