// Keeps one kind of hook busy. `busy KIND` prints "ready", and works until a line comes on stdin. It then answers
// "done" with the number of rounds, and waits for the end of stdin.
#define _GNU_SOURCE
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define STEP __attribute__((noipa)) static
#define REGION (16L << 20)
#define LEAK (64L << 10)

static char *map(long bytes) {
    char *start = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED || madvise(start, bytes, MADV_NOHUGEPAGE))
        abort();
    return start;
}

STEP void protects(char *region) {
    for (int i = 0; i < 4000; i++)
        mprotect(region, 4096, i & 1 ? PROT_READ | PROT_WRITE : PROT_NONE);
    memset(map(LEAK), 1, LEAK);
}

STEP void faults(char *region) {
    madvise(region, REGION, MADV_DONTNEED);
    for (long offset = 0; offset < REGION; offset += 4096)
        region[offset] = 1;
}

STEP void asks(char *unused) {
    for (int i = 0; i < 10000; i++)
        syscall(SYS_getppid);
}

static int there[2], back[2];

static void *echoes(void *unused) {
    for (char byte; read(there[0], &byte, 1) == 1 && write(back[1], &byte, 1) == 1;) {
    }
    return NULL;
}

// Two threads that wake each other.
STEP void switches(char *unused) {
    pthread_t thread;
    if (!there[1] && (pipe(there) || pipe(back) || pthread_create(&thread, NULL, echoes, NULL)))
        abort();
    char byte = 0;
    for (int i = 0; i < 500; i++) {
        if (write(there[1], &byte, 1) != 1 || read(back[0], &byte, 1) != 1)
            abort();
    }
}

// A job that mallocs as fast as it can.
STEP void forks(char *unused) {
    if (fork() == 0) {
        for (int i = 0; i < 2000000; i++) {
            void *volatile block = malloc(600);
            free(block);
        }
        _exit(0);
    }
    wait(NULL);
}

int main(int count, char **words) {
    const char *names[] = {"mappings", "faults", "syscalls", "switches", "forks"};
    void (*steps[])(char *) = {protects, faults, asks, switches, forks};
    int kind = 0;
    while (kind < 4 && strcmp(words[1], names[kind]))
        kind++;
    char *region = map(REGION), line[2];
    setvbuf(stdout, NULL, _IOLBF, 0);
    puts("ready");
    long rounds = 0;
    for (; !poll(&(struct pollfd){0, POLLIN}, 1, 0); rounds++)
        steps[kind](region);
    while (fgets(line, sizeof(line), stdin))
        printf("done %ld\n", rounds);
}
