// Leaks 40 KB a second amid 200,000 mallocs a second. `slow_leak KIND` prints "ready", and works until stdin ends.
// Every block has the same contents, so that only its history tells a leaked one from the others.
#include <poll.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define STEP __attribute__((noipa)) static
#define BYTES_PER_SECOND 40000
#define CALLS_PER_TICK 1000
#define TICK_MS 5
#define SMALL 80
#define LARGE 20000
#define QUEUE_LENGTH 1500

struct receipt {
    struct receipt *next;
};

static const char *kind;
static void *queue[QUEUE_LENGTH];
struct receipt *receipts;

static bool is(const char *name) {
    return !strcmp(kind, name);
}

STEP void fill(void *block, size_t size) {
    memset(block, 1, size);
}

STEP void split_line(size_t size) {
    void *line = malloc(size);
    fill(line, size);
    free(line);
}

// Its blocks live for longer than a burst watches them, and the leak then takes over their addresses.
STEP void queue_message(void) {
    static int next;
    next = (next + 1) % QUEUE_LENGTH;
    void *old = queue[next];
    queue[next] = malloc(SMALL);
    fill(queue[next], SMALL);
    free(old);
}

STEP void drop_receipt(size_t size) {
    struct receipt *receipt = malloc(size);
    fill(receipt, size);
    if (is("held")) {
        receipt->next = receipts;
        receipts = receipt;
    }
}

// Leaks on a rare path only.
STEP void parse_order(bool fails) {
    void *order = malloc(SMALL);
    fill(order, SMALL);
    if (!fails)
        free(order);
}

// The leak goes by the clock, so that its rate is known however slow the machine is.
static bool is_leak_due(size_t size) {
    static double leaked_until;
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    double now = time.tv_sec + time.tv_nsec / 1e9;
    if (!leaked_until)
        leaked_until = now;
    if (now < leaked_until)
        return false;
    leaked_until += (double)size / BYTES_PER_SECOND;
    return true;
}

STEP void *tick(void *unused) {
    size_t leaked_size = is("large") ? LARGE : SMALL;
    for (int call = 0; call < CALLS_PER_TICK; call++) {
        bool leaks = call % 50 == 0 && !is("healthy") && is_leak_due(leaked_size);
        if (is("rare-path")) {
            parse_order(leaks);
            continue;
        }
        if ((is("queue") || is("healthy")) && call % 10 == 0)
            queue_message();
        else
            split_line(is("large") && call == 1 ? LARGE : SMALL);
        if (leaks)
            drop_receipt(leaked_size);
    }
    return NULL;
}

int main(int count, char **words) {
    kind = words[1];
    puts("ready");
    fflush(stdout);
    while (!poll(&(struct pollfd){0, POLLIN}, 1, TICK_MS)) {
        pthread_t thread;
        if (!is("threads"))
            tick(NULL);
        else if (pthread_create(&thread, NULL, tick, NULL) || pthread_join(thread, NULL))
            abort();
    }
}
