// A target that does as it is told. It prints "ready", answers each order on stdin with "done" and a number, and exits
// with 3 at the end of stdin. SIGUSR1 makes it exec its argument, and SIGUSR2 makes it exit.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define STEP __attribute__((noipa)) static
#define MIB (1L << 20)
#define LIBRARY_BYTES (64 << 10)

static char *successor;
static pthread_barrier_t turn;

// Also keeps a call from becoming a jump, which would take its caller off the stack.
__attribute__((always_inline)) static inline void *keep(void *result) {
    if (!result || result == MAP_FAILED)
        abort();
    __asm__ volatile("" : : "r"(result) : "memory");
    return result;
}

__attribute__((always_inline)) static inline char *map(long bytes, int protection) {
    return keep(mmap(NULL, bytes, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
}

STEP void reserves(void) {
    map(MIB, PROT_NONE);
}

STEP void leaks(void) {
    keep(malloc(1001));
    reserves();
    keep(&turn);
}

STEP void *on_thread(void *unused) {
    pthread_barrier_wait(&turn);
    keep(malloc(1001));
    pthread_barrier_wait(&turn);
    pause();
    return unused;
}

static void start_threads(long count) {
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, PTHREAD_STACK_MIN + (64 << 10));
    pthread_barrier_init(&turn, NULL, count + 1);
    for (pthread_t thread; count--;)
        if (pthread_create(&thread, &small, on_thread, NULL))
            abort();
}

// Neighbours differ in their protection, so that they do not merge.
static void make_mappings(long count) {
    long page = getpagesize();
    char *room = map(count * page, PROT_NONE);
    for (long i = 1; i < count; i += 2)
        if (mprotect(room + i * page, page, PROT_READ))
            abort();
}

STEP void descends(long depth) {
    depth > 1 ? descends(depth - 1) : reserves();
    keep(&turn);
}

STEP void floods(long count) {
    while (count--)
        munmap(map(3 * MIB, PROT_NONE), 3 * MIB);
}

// Without the linker, which would refuse a damaged file. At `entry` is a function that calls its argument.
STEP long enters(const char *path, long entry) {
    int file = open(path, O_RDONLY);
    char *code = keep(mmap(NULL, LIBRARY_BYTES, PROT_READ | PROT_EXEC, MAP_PRIVATE, file, 0));
    close(file);
    if (entry)
        ((void (*)(void (*)(void)))(code + entry))(reserves);
    return (long)keep(code);
}

// Ties glibc's lists and the linker's into loops. Nothing may be allocated afterwards.
static void tangle(void) {
    size_t *small[20], *large = keep(malloc(5000));
    for (int i = 0; i < 20; i++)
        small[i] = keep(malloc(24));
    keep(malloc(5000));
    for (int i = 0; i < 20; i++)
        free(keep(small[i]));
    size_t *volatile fast = small[19], *volatile unsorted = large;
    free(large);
    fast[0] = (size_t)(fast - 2) ^ (size_t)fast >> 12;
    unsorted[0] = unsorted[1] = (size_t)(unsorted - 2);
    struct link_map *last = _r_debug.r_map;
    while (last->l_next)
        last = last->l_next;
    last->l_next = _r_debug.r_map;
}

// Kills the process for any call that the shim would have it make.
static void install_filter(void) {
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_memfd_create, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, 2, &(struct sock_fprog){4, filter}))
        abort();
}

static void on_signal(int number) {
    if (number == SIGUSR1)
        execl(successor, successor, NULL);
    _exit(3);
}

// Takes over a pid, and keeps doing what would show in a recording.
static void be_a_stranger(void) {
    for (;; usleep(500)) {
        floods(1);
        free(keep(malloc(1001)));
    }
}

STEP void *serve(void *unused) {
    char line[5000], order[32], path[4097];
    while (fgets(line, sizeof(line), stdin)) {
        long number = 0;
        sscanf(line, "%31s %ld %4096s", order, &number, path);
        if (line[0] == '\n') {
            leaks();
        } else if (!strcmp(order, "threads")) {
            start_threads(number);
        } else if (!strcmp(order, "turn")) {
            pthread_barrier_wait(&turn);
            pthread_barrier_wait(&turn);
        } else if (!strcmp(order, "mappings")) {
            make_mappings(number);
        } else if (!strcmp(order, "flood")) {
            floods(number);
        } else if (!strcmp(order, "hold")) {
            while (number--)
                keep(malloc(1001));
        } else if (!strcmp(order, "descend")) {
            descends(number);
        } else if (!strcmp(order, "copies")) {
            while (number--)
                enters(path, 0);
        } else if (!strcmp(order, "load")) {
            keep(dlopen(path, RTLD_NOW));
        } else if (!strcmp(order, "enter")) {
            number = enters(path, number);
        } else if (!strcmp(order, "unmap")) {
            munmap((void *)number, LIBRARY_BYTES);
        } else if (!strcmp(order, "chroot")) {
            number = chroot(path);
        } else if (!strcmp(order, "tangle")) {
            tangle();
        } else if (!strcmp(order, "filter")) {
            install_filter();
        } else if (!strcmp(order, "leave-main")) {
            pthread_t heir;
            pthread_create(&heir, NULL, serve, NULL);
            puts("done 0");
            syscall(SYS_exit, 0);
        } else {
            abort();
        }
        printf("done %ld\n", number);
    }
    _exit(3);
}

int main(int count, char **words) {
    if (!strcmp(words[0], "stranger")) {
        prctl(PR_SET_NAME, "stranger");
        be_a_stranger();
    }
    successor = words[1];
    signal(SIGUSR1, on_signal);
    signal(SIGUSR2, on_signal);
    setvbuf(stdout, NULL, _IOLBF, 0);
    puts("ready");
    keep(serve(NULL));
}
