// Six threads each leave 12 MiB free in their arena, below a block that stays. With the argument "mallopt", the program
// first sets the most arenas to 4 and the trim threshold to 1 MiB.
#include "common.h"

#include <malloc.h>

#define THREADS 6
#define BLOCKS 200
#define BLOCK (60 << 10)

static pthread_barrier_t all_allocated;

static void *run(void *unused) {
    char *blocks[BLOCKS + 1];
    for (int i = 0; i <= BLOCKS; i++) {
        blocks[i] = malloc(BLOCK);
        write_pages(blocks[i], BLOCK);
    }
    pthread_barrier_wait(&all_allocated);
    for (int i = 0; i < BLOCKS; i++)
        free(blocks[i]);
    return blocks[BLOCKS];
}

int main(int count, char **words) {
    if (count > 1 && !strcmp(words[1], "mallopt"))
        require(mallopt(M_ARENA_MAX, 4) && mallopt(M_TRIM_THRESHOLD, MIB));
    pthread_t threads[THREADS];
    pthread_barrier_init(&all_allocated, NULL, THREADS);
    for (int i = 0; i < THREADS; i++)
        require(!pthread_create(&threads[i], NULL, run, NULL));
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    answer("ready");
}
