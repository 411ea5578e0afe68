// A small JIT compiler that lists its code in a perf map or a jitdump, well or badly. Each function that it compiles
// calls malloc once. `jit SCENARIO` prepares its file, and runs the scenario for each line on stdin.
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define KIB 1024
#define SLOT 64

// Calls its second argument with its first.
#ifdef __x86_64__
static const unsigned char BODY[] = {0x55, 0x48, 0x89, 0xe5, 0xff, 0xd6, 0x5d, 0xc3};
#define CALL_OFFSET 4
#else
static const uint32_t BODY[] = {0xa9bf7bfd, 0x910003fd, 0xd63f0020, 0xa8c17bfd, 0xd65f03c0};
#define CALL_OFFSET 8
#endif

// The same in every process, as without address randomization.
static char *const code = (char *)0x5a000000;
static char path[64];
static FILE *file;
void *volatile kept;

static uint64_t place(int slot) {
    char *start = code + slot * SLOT;
    memcpy(start, BODY, sizeof(BODY));
    __builtin___clear_cache(start, start + sizeof(BODY));
    return (uint64_t)start;
}

static void run(int slot, size_t kib) {
    kept = ((void *(*)(size_t, void *))(code + slot * SLOT))(kib * KIB, malloc);
}

static void list(int slot, const char *name) {
    fprintf(file, "%lx %zx %s\n", place(slot), sizeof(BODY), name);
    fflush(file);
}

static void record(uint32_t kind, const void *body, uint32_t size) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    uint64_t header[] = {kind | (uint64_t)(16 + size) << 32, now.tv_sec * 1000000000ul + now.tv_nsec};
    fwrite(header, sizeof(header), 1, file);
    fwrite(body, size, 1, file);
}

// Like V8, it leaves the flushing to stdio.
static void load(int slot, const char *name, uint64_t line) {
    uint64_t start = place(slot);
    struct {
        uint64_t start, count, address, line;
        char file[8];
    } lines = {start, 1, start + CALL_OFFSET, line, "shop.x"};
    record(2, &lines, sizeof(lines));
    struct {
        uint64_t pid, vma, start, size, index;
        char name[16], body[sizeof(BODY)];
    } load = {getpid(), start, start, sizeof(BODY)};
    strcpy(load.name, name);
    record(0, &load, 56 + sizeof(BODY));
}

static void open_dump(void) {
    snprintf(path, sizeof(path), "/tmp/jit-%d.dump", getpid());
    file = fopen(path, "w+");
    uint64_t header[] = {0x4a695444 | 1ul << 32, 40, (uint64_t)getpid() << 32, 0, 0};
    fwrite(header, sizeof(header), 1, file);
    mmap(NULL, 1, PROT_READ | PROT_EXEC, MAP_PRIVATE, fileno(file), 0);
    unlink(path);
}

static void with_dump(void) {
    run(0, 100);
    load(0, "second", 22);
    run(0, 200);
    uint64_t move[] = {getpid(), place(1), (uint64_t)code, place(1), sizeof(BODY), 0};
    record(1, move, sizeof(move));
    load(0, "third", 33);
    run(1, 400);
    run(0, 800);
}

// Function number N leaks N KiB.
static void with_reuse(void) {
    for (int number = 101; number <= 120; number++) {
        char name[16];
        snprintf(name, sizeof(name), "f%d", number);
        list(number % 2, name);
        for (int call = 0; call < 10; call++) {
            run(number % 2, number);
            usleep(4000);
        }
    }
}

static void spoil(const char *how, const char *other) {
    if (!strcmp(how, "fifo") || !strcmp(how, "link")) {
        if (*how == 'f')
            unlink(path), mkfifo(path, 0600);
        else
            rename(path, other), (void)!symlink(other, path);
    } else if (!strcmp(how, "foreign")) {
        (void)!chown(path, 12345, 12345);
    } else if (!strcmp(how, "old")) {
        utimensat(AT_FDCWD, path, (struct timespec[]){{1}, {1}}, 0);
    } else if (!strcmp(how, "sparse")) {
        fseek(file, 1l << 40, SEEK_SET);
        fputc('\n', file);
        list(1, "last");
    } else if (!strcmp(how, "half")) {
        fprintf(file, "%lx %zx seco", place(0), sizeof(BODY));
        fflush(file);
    }
}

int main(int count, char **arguments) {
    const char *scenario = arguments[1];
    int is_dump = !strcmp(scenario, "dump") || !strcmp(scenario, "counts");
    mmap(code, 64 * KIB, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    place(0), place(1);
    snprintf(path, sizeof(path), "/tmp/perf-%d.map", getpid());
    if (is_dump) {
        open_dump();
        load(0, "first", 11);
    } else if (strcmp(scenario, "unlisted")) {
        // The time of a file is coarse, and must not seem to be before the process's start.
        usleep(20000);
        file = fopen(path, "w");
        list(0, "first");
        spoil(scenario, arguments[2]);
    }
    if (!strcmp(scenario, "counts")) {
        record(2, (uint64_t[]){(uint64_t)code, UINT64_MAX}, 16);
        fwrite((uint64_t[]){0xfffffff0ul << 32, 0}, 16, 1, file);
        load(1, "last", 44);
    }
    puts("ready"), fflush(stdout);

    for (char line[8]; fgets(line, sizeof(line), stdin); puts("done"), fflush(stdout)) {
        if (!strcmp(scenario, "dump"))
            with_dump();
        else if (!strcmp(scenario, "reuse"))
            with_reuse();
        else
            run(0, 100), run(1, 200);
        if (!strcmp(scenario, "exec"))
            execl(arguments[0], arguments[0], "unlisted", NULL);
        // It outgrows any reader, at no cost to itself.
        for (off_t size = 1 << 30; !strcmp(scenario, "endless") && size < 1l << 40; size += 1l << 33)
            (void)!pwrite(fileno(file), "\n10 8 filler\n", 13, size), usleep(2000);
    }
    unlink(path);
}
