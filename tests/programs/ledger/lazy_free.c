// On request, keeps mapping and writing 5 MiB a second, right below 64 MiB that it has had from the start, so that the
// kernel merges the two. With the argument "free", it gives up each new part with MADV_FREE.
// With "free-old", it gives up those 64 MiB at once.
#include "common.h"

#define OLD (64 * MIB)
#define STEPS 600

STEP void grows(char *top, int frees) {
    for (long step = 1; step <= STEPS; step++) {
        char *part = map(top - step * MIB, MIB, MAP_ANONYMOUS | MAP_FIXED, -1);
        write_pages(part, MIB);
        require(!frees || !madvise(part, MIB, MADV_FREE));
        usleep(200000);
    }
}

int main(int count, char **words) {
    char *room = map(NULL, STEPS * MIB + OLD, MAP_ANONYMOUS, -1);
    require(!mprotect(room, STEPS * MIB, PROT_NONE));
    write_pages(room + STEPS * MIB, OLD);
    if (count > 1 && !strcmp(words[1], "free-old"))
        require(!madvise(room + STEPS * MIB, OLD, MADV_FREE));
    if (!answer("ready"))
        return 0;
    grows(room + STEPS * MIB, count > 1 && !strcmp(words[1], "free"));
    answer("done");
}
