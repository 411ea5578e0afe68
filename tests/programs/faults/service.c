// service ROLE...: a master that loads 64 MiB, and then forks a worker for each role. It prints "ready" and their pids.
//
// Each line on stdin is "fork ROLE", "exec ROLE" or "orphan ROLE", which start one more worker in that way and answer
// with its pid, or "jobs", which runs brief children one after another, or "count", which answers with the number of
// requests that the busy workers have served. All processes end when stdin does.
#define _GNU_SOURCE
#include <poll.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define MIB (1 << 20)
#define PRELOADED (64 * MIB)
#define STEP_MS 20

static char *volatile preloaded;
static char *volatile latest_cookie;
static atomic_long *served;

// Says whether stdin is still open after this long. It reads nothing, since the lines are the master's.
static int goes_on(int milliseconds) {
    struct pollfd input = {.fd = STDIN_FILENO};
    return poll(&input, 1, milliseconds) <= 0;
}

__attribute__((noinline)) void sign_cookie(void) {
    latest_cookie = memset(malloc(30000), 1, 30000);
}

// Writes to one more part of what the master has loaded, up to half of it.
__attribute__((noinline)) void count_references(int step) {
    const int part = 128 << 10;
    if (step < PRELOADED / 2 / part)
        memset(preloaded + step * part, 2, part);
}

// About a tenth of a millisecond of work, with twenty blocks.
__attribute__((noinline)) void serve_request(void) {
    for (int index = 0; index < 20; index++) {
        unsigned char *volatile block = malloc(64 << index % 6);
        unsigned hash = 0;
        for (int round = 0; round < 4000; round++)
            hash = hash * 31 + (hash >> 7) + round;
        block[0] = hash;
        free(block);
    }
    atomic_fetch_add(served, 1);
}

static void work(const char *role) {
    int is_busy = !strcmp(role, "busy");
    for (int step = 0; goes_on(is_busy ? 0 : STEP_MS); step++) {
        if (is_busy)
            serve_request();
        else if (!strcmp(role, "leak"))
            sign_cookie();
        else if (!strcmp(role, "unshare"))
            count_references(step);
    }
    _exit(0);
}

static pid_t start(const char *way, const char *role) {
    pid_t child = fork();
    if (child == 0 && !strcmp(way, "exec"))
        execl("/proc/self/exe", "service", "--worker", role, NULL);
    if (child == 0)
        work(role);
    return child;
}

// The worker's parent exits at once, as that of a daemon does.
static pid_t start_orphan(const char *role) {
    int channel[2];
    pid_t worker = 0;
    if (pipe(channel))
        exit(1);
    pid_t parent = fork();
    if (parent == 0) {
        worker = start("fork", role);
        _exit(write(channel[1], &worker, sizeof(worker)) < 0);
    }
    waitpid(parent, NULL, 0);
    return read(channel[0], &worker, sizeof(worker)) > 0 ? worker : 0;
}

static int run_jobs(void) {
    int count = 0;
    for (; count < 300; count++) {
        pid_t child = fork();
        if (child == 0)
            _exit(usleep(2000));
        waitpid(child, NULL, 0);
    }
    return count;
}

int main(int count, char **arguments) {
    if (count == 3 && !strcmp(arguments[1], "--worker"))
        work(arguments[2]);
    served = mmap(NULL, sizeof(*served), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    preloaded = malloc(PRELOADED);
    memset(preloaded, 1, PRELOADED);
    printf("ready");
    for (int index = 1; index < count; index++)
        printf(" %d", start("fork", arguments[index]));
    printf("\n");
    char line[64];
    while (!fflush(stdout) && fgets(line, sizeof(line), stdin)) {
        char way[16] = "", role[16] = "";
        sscanf(line, "%15s %15s", way, role);
        if (!strcmp(way, "jobs"))
            printf("done %d\n", run_jobs());
        else if (!strcmp(way, "count"))
            printf("done %ld\n", atomic_load(served));
        else
            printf("done %d\n", strcmp(way, "orphan") ? start(way, role) : start_orphan(role));
    }
    return 0;
}
