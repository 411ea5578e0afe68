// Answers each line "THREADS SPANS LABELS WORK" with the picoseconds of CPU time that a span adds to a turn of a loop,
// and those of the turn without it. WORK is the loop's own work, in multiplications. cost.rs does the same.
#include <pthread.h>
#include <stdio.h>
#include <time.h>

#include "memsampler.h"

// Loops with and without spans take turns, so that the machine's drift hits both alike.
#define ROUNDS 100

static memsampler_type plain, labelled;
static long spans, labels, work;
static _Atomic long added, bare;

static long picoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (now.tv_sec * 1000000000 + now.tv_nsec) * 1000;
}

static __attribute__((noinline)) long multiply(long value, long times) {
    for (long time = 0; time < times; time++) {
        value *= value;
        __asm__ volatile("" : "+r"(value));
    }
    return value;
}

static void *measure(void *unused) {
    for (long round = 0, turns = spans / ROUNDS, times = work; round < ROUNDS; round++) {
        long start = picoseconds();
        for (long turn = 0; turn < turns; turn++)
            times ? multiply(turn, times) : 0;
        long middle = picoseconds();
        for (long turn = 0; turn < turns; turn++) {
            memsampler_value values[] = {memsampler_text("acme-corporation"), memsampler_number(turn % 16)};
            memsampler_span span = labels ? memsampler_begin(labelled, values, 2) : memsampler_begin(plain, NULL, 0);
            times ? multiply(turn, times) : 0;
            memsampler_end(span);
        }
        added += picoseconds() - middle - (middle - start);
        bare += middle - start;
    }
    return unused;
}

int main(void) {
    plain = memsampler_register("bench", "plain", NULL);
    labelled = memsampler_register("bench", "labelled", "tenant,width");
    setlinebuf(stdout);
    puts("ready");
    for (long count; scanf("%ld %ld %ld %ld", &count, &spans, &labels, &work) == 4; added = bare = 0) {
        pthread_t threads[count];
        for (long index = 0; index < count; index++)
            pthread_create(&threads[index], NULL, measure, NULL);
        for (long index = 0; index < count; index++)
            pthread_join(threads[index], NULL);
        printf("done %ld %ld\n", added / spans / count, bare / spans / count);
    }
}
