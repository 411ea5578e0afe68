// Maps a file of 64 MiB privately. One function reads all of it, and on request two others write to 24 and 16 MiB of
// it. With the argument "early" the reading is done before the request.
#include "common.h"

#define SIZE (64 * MIB)

STEP void reads(volatile char *start) {
    for (long offset = 0; offset < SIZE; offset += getpagesize())
        (void)start[offset];
}

STEP void writes_first(char *start) {
    write_pages(start, 24 * MIB);
}

STEP void writes_second(char *start) {
    write_pages(start, 16 * MIB);
}

int main(int count, char **words) {
    static char block[MIB];
    FILE *file = tmpfile();
    for (long written = 0; written < SIZE; written += MIB)
        require(file && fwrite(block, MIB, 1, file) == 1);
    require(!fflush(file));
    char *start = map(NULL, SIZE, 0, fileno(file));
    int is_early = count > 1 && !strcmp(words[1], "early");
    if (is_early)
        reads(start);
    require(answer("ready"));
    if (!is_early)
        reads(start);
    writes_first(start + 8 * MIB);
    writes_second(start + 32 * MIB);
    answer("done");
}
