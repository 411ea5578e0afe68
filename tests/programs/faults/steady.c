// Loses 100 blocks a second in `keep_receipt`, by the clock, from the first line on stdin to its end.
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#ifndef BLOCK
#define BLOCK 10000
#endif

static char *volatile latest;

__attribute__((noipa)) static void keep_receipt(void) {
    latest = memset(malloc(BLOCK), 1, BLOCK);
}

static double seconds(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

int main(void) {
    puts("ready");
    fflush(stdout);
    getchar();
    double start = seconds();
    for (long blocks = 0; !poll(&(struct pollfd){.events = POLLIN}, 1, 20);)
        for (; blocks < (seconds() - start) * 100; blocks++)
            keep_receipt();
}
