// Two allocations of 100 bytes together, one of them freed through a constant table.
#include <stdlib.h>

static void (*const releasers[])(void *) = {free, free};
static volatile int choice;

void work(void) {
    free(malloc(30));
    releasers[choice](calloc(7, 10));
}
