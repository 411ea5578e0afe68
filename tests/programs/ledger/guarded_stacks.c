// Lays out thread stacks as glibc 2.42 does, between other memory that the kernel merges with them.
// It prints the size of all stacks, the bytes of them that it wrote to, and the size of the other memory.
#include "common.h"

#ifndef MADV_GUARD_INSTALL
#define MADV_GUARD_INSTALL 102
#endif

#define ROWS 3
#define OTHER (8 * MIB)
#define USED (MIB / 2)

static const long SIZES[] = {8 * MIB, 3 * MIB, 5 * MIB / 4, 8 * MIB};
#define PER_ROW (long)(sizeof(SIZES) / sizeof(*SIZES))

static pthread_barrier_t all_started;

static void *run(void *unused) {
    char frame[USED];
    write_pages(frame, USED);
    pthread_barrier_wait(&all_started);
    pause();
    return unused;
}

static void start_thread(char *stack, long size) {
    // Without such guards in the kernel, glibc falls back in the same way.
    require(!madvise(stack, getpagesize(), MADV_GUARD_INSTALL) || !mprotect(stack, getpagesize(), PROT_NONE));
    pthread_attr_t attributes;
    pthread_t thread;
    require(!pthread_attr_init(&attributes) && !pthread_attr_setstack(&attributes, stack, size));
    require(!pthread_create(&thread, &attributes, run, NULL));
}

int main(void) {
    long row = 0;
    for (long i = 0; i < PER_ROW; i++)
        row += SIZES[i];
    char *next = map(NULL, ROWS * (OTHER + row), MAP_ANONYMOUS | MAP_STACK, -1);
    pthread_barrier_init(&all_started, NULL, ROWS * PER_ROW + 1);
    // There is other memory below each row, and none above the last.
    for (long rows = 0; rows < ROWS; rows++) {
        write_pages(next, OTHER);
        next += OTHER;
        for (long i = 0; i < PER_ROW; i++) {
            start_thread(next, SIZES[i]);
            next += SIZES[i];
        }
    }
    pthread_barrier_wait(&all_started);
    printf("ready %ld %ld %ld", ROWS * row, ROWS * PER_ROW * USED, ROWS * OTHER);
    answer("");
}
