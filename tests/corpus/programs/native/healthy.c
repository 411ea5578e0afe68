// Healthy programs that look like leaks.
#include "driver.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

// The cache is full from the start. Entries are replaced at random, so many new ones outlive a recording.
void *thumbnails[4000];

FRAME void store_thumbnail(size_t slot) {
    size_t size = 6000 + pick(8000);
    free(thumbnails[slot]);
    thumbnails[slot] = fill(malloc(size), size);
}

static void fill_cache(void) {
    for (size_t slot = 0; slot < 4000; slot++)
        store_thumbnail(slot);
}

static void full_cache(long number) {
    for (int request = 0; request < 12; request++)
        store_thumbnail(pick(4000));
}

// Rows pile up for seven seconds, and then all are written and freed.
void *rows[70][50];

FRAME void buffer_row(void **row) {
    *row = fill(malloc(4000), 4000);
}

static void batches(long number) {
    if (number % 70 == 0) {
        for (int index = 0; index < 70 * 50; index++) {
            free(rows[index / 50][index % 50]);
            rows[index / 50][index % 50] = NULL;
        }
    }
    for (int index = 0; index < 50; index++)
        buffer_row(&rows[number % 70][index]);
}

// Connections get their buffers on first use, so the pool grows ever more slowly towards its limit.
void *connections[200];

FRAME void use_connection(size_t slot) {
    if (!connections[slot])
        connections[slot] = malloc(100000);
    fill(connections[slot], 100000);
}

static void pool(long number) {
    for (int request = 0; request < 4; request++)
        use_connection(pick(200));
}

// A mapping of a fixed size becomes resident bit by bit.
enum {
    SLICE = 128 * 1024,
    SLICES = 512
};
static char *region;
volatile long checksum;

static void map_region(int protection, int flags, int file) {
    region = mmap(NULL, SLICE * SLICES, protection, flags, file, 0);
    if (region == MAP_FAILED)
        abort();
}

static void map_ring(void) {
    map_region(PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1);
}

static void write_ring(long number) {
    fill(region + number % SLICES * SLICE, SLICE);
}

static void map_index(void) {
    static char slice[SLICE];
    int file = fileno(tmpfile());
    for (int index = 0; index < SLICES; index++) {
        if (write(file, fill(slice, SLICE), SLICE) != SLICE)
            abort();
    }
    map_region(PROT_READ, MAP_SHARED, file);
}

static void search_index(long number) {
    for (size_t offset = 0; offset < SLICE; offset += 4096)
        checksum += region[number % SLICES * SLICE + offset];
}

int main(int argc, char **argv) {
    static const struct scenario scenarios[] = {
        {"full-cache", fill_cache, full_cache},
        {"batches", NULL, batches},
        {"pool", NULL, pool},
        {"shared-memory", map_ring, write_ring},
        {"mapped-file", map_index, search_index},
        {NULL},
    };
    return drive(scenarios, argc, argv);
}
