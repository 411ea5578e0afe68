// Runs one command for each line of its input, and answers each with a line. It allocates only when told to.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>
#if __has_include(<sys/rseq.h>)
#include <sys/rseq.h>
#endif

#define CHECK(condition) ((condition) ? (void)0 : (dprintf(2, "line %d: %s\n", __LINE__, #condition), _exit(1)))
#define MAX_HELD 2000000
#define MAX_THREADS 5000

static long first, second;
static void *held[MAX_HELD];
static long held_count;
static void *(*copied_malloc)(size_t);
static void (*copied_free)(void *);
static pthread_t threads[MAX_THREADS];
static int thread_count;
static pthread_barrier_t barrier;
static atomic_int is_calm;
static atomic_long signals_handled;

__attribute__((constructor)) static void before_main(void) {
    free(malloc(123));
}

static void answer(void) {
    CHECK(write(1, "ok\n", 3) == 3);
}

// 9 allocations of 4,500 bytes together.
static void each(void) {
    char text[100] = {0};
    void *block;
    free(malloc(200));
    free(calloc(3, 100));
    free(reallocarray(realloc(NULL, 400), 5, 100));
    free(aligned_alloc(8, 600));
    free(memalign(64, 700));
    CHECK(posix_memalign(&block, 64, 800) == 0);
    free(block);
    free(valloc(900));
    free(strdup(memset(text, 'x', 99)));
    free(NULL);
}

static void churn(void) {
    for (long count = 0; count < first; count++)
        free(malloc(second));
}

static void hold(void) {
    for (long count = 0; count < first && held_count < MAX_HELD; count++)
        held[held_count++] = malloc(second);
}

static void release(void) {
    while (held_count)
        free(held[--held_count]);
}

static void fail(void) {
    volatile size_t huge = SIZE_MAX / 2;
    void *volatile block = malloc(100);
    errno = 0;
    CHECK(!realloc(block, huge) && errno == ENOMEM);
    CHECK(!reallocarray(block, huge + 1, 2) && !malloc(huge) && !calloc(huge, huge));
    errno = EDOM;
    CHECK(!realloc(block, 0));
    free(malloc(0));
    CHECK(errno == EDOM);
}

static void copy(void) {
    copied_malloc = dlsym(RTLD_DEFAULT, "malloc");
    copied_free = free;
}

static void call_copies(void) {
    copied_free(copied_malloc(100));
}

static void *plugin;

static void open_plugin(void) {
    CHECK((plugin = dlopen("./plugin.so", RTLD_LAZY)));
}

static void call_plugin(void) {
    ((void (*)(void))dlsym(plugin, "work"))();
}

static void start(void *(*work)(void *)) {
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 128 << 10);
    CHECK(thread_count < MAX_THREADS && pthread_create(&threads[thread_count++], &attributes, work, NULL) == 0);
}

static void *crew_member(void *unused) {
    for (;;) {
        pthread_barrier_wait(&barrier);
        churn();
        pthread_barrier_wait(&barrier);
    }
    return unused;
}

static void hire(void) {
    pthread_barrier_init(&barrier, NULL, first + 1);
    for (long count = 0; count < first; count++)
        start(crew_member);
}

static void crew_churn(void) {
    pthread_barrier_wait(&barrier);
    pthread_barrier_wait(&barrier);
}

static void *allocate(void *unused) {
    each();
    return unused;
}

static void *keep_allocating(void *unused) {
    while (!is_calm)
        each();
    return unused;
}

static void *keep_starting_threads(void *unused) {
    for (pthread_t thread; !is_calm; usleep(200))
        CHECK(pthread_create(&thread, NULL, allocate, NULL) == 0 && pthread_join(thread, NULL) == 0);
    return unused;
}

static void *keep_forking(void *unused) {
    for (int status; !is_calm; usleep(2000)) {
        pid_t child = fork();
        if (child == 0)
            each(), _exit(0);
        CHECK(waitpid(child, &status, 0) == child && status == 0);
    }
    return unused;
}

static void *keep_loading(void *unused) {
    for (; !is_calm; usleep(100)) {
        open_plugin();
        call_plugin();
        dlclose(plugin);
    }
    return unused;
}

static void storm(void) {
    start(keep_allocating);
    start(keep_starting_threads);
    start(keep_forking);
    start(keep_loading);
}

static void calm(void) {
    is_calm = 1;
    while (thread_count)
        pthread_join(threads[--thread_count], NULL);
}

static void wake(int signal) {
    is_calm = signal;
}

// These answer once before they wait, and again when SIGUSR1 has ended the wait.
static void sleep_long(void) {
    answer();
    CHECK(nanosleep(&(struct timespec){.tv_sec = 1000}, NULL) == -1 && errno == EINTR && is_calm);
}

static void poll_long(void) {
    int poller = epoll_create1(0);
    answer();
    CHECK(epoll_wait(poller, &(struct epoll_event){0}, 1, -1) == -1 && errno == EINTR && is_calm);
}

static void spin(void) {
    answer();
    double sum = 0;
    for (long count = 0; !is_calm; count++, sum++) {
        free(malloc(count % 4096));
        CHECK(sum == count);
    }
}

// Spins in a restartable sequence that only an abort can end. A thread that is resumed without one never leaves it.
static void spin_in_rseq(void) {
    answer();
    while (!is_calm) {
#ifdef RSEQ_SIG
        if (!__rseq_size)
            continue;
#ifdef __aarch64__
        __asm__ volatile(".pushsection .data\n"
                         ".balign 32\n"
                         "1: .quad 0, 2f, 3f - 2f, 4f\n"
                         ".popsection\n"
                         "adr x9, 1b\n"
                         "str x9, [%0, #8]\n"
                         "2: b 2b\n"
                         "3: .inst %c1\n"
                         "4:"
                         :
                         : "r"((char *)__builtin_thread_pointer() + __rseq_offset), "i"((long)RSEQ_SIG)
                         : "x9", "memory");
#else
        __asm__ volatile(".pushsection .data\n"
                         ".balign 32\n"
                         "1: .quad 0, 2f, 3f - 2f, 4f\n"
                         ".popsection\n"
                         "lea 1b(%%rip), %%rax\n"
                         "mov %%rax, %%fs:8(%0)\n"
                         "2: jmp 2b\n"
                         "3: .long %c1\n"
                         "4:"
                         :
                         : "r"(__rseq_offset), "i"(RSEQ_SIG)
                         : "rax", "memory");
#endif
#endif
    }
}

// Keeps a value in all of a scalable vector, which a system call would cut short. Now and then it makes one itself.
static void spin_in_vectors(void) {
    answer();
    while (!is_calm) {
#ifdef __aarch64__
        long last = 7, rounds = 2000000;
        if (getauxval(AT_HWCAP) & 1 << 22)
            __asm__ volatile(".arch_extension sve\n"
                             "ptrue p0.d\n"
                             "dup z0.d, %0\n"
                             "1: subs %1, %1, #1\n"
                             "b.ne 1b\n"
                             "lastb %0, p0, z0.d"
                             : "+r"(last), "+r"(rounds)
                             :
                             : "v0", "cc");
        CHECK(last == 7);
#endif
        getppid();
    }
}

static void count_signal(int signal) {
    signals_handled += signal == SIGRTMIN;
}

static void *keep_signalling(void *main_thread) {
    for (long sent = 1; !is_calm; sent++) {
        CHECK(pthread_kill(*(pthread_t *)main_thread, SIGRTMIN) == 0);
        while (signals_handled != sent)
            sched_yield();
    }
    return NULL;
}

// A lost or doubled signal makes `calm` hang.
static void signal_self(void) {
    static pthread_t main_thread;
    main_thread = pthread_self();
    signal(SIGRTMIN, count_signal);
    CHECK(pthread_create(&threads[thread_count++], NULL, keep_signalling, &main_thread) == 0);
}

// Installs a seccomp filter that kills for one system call. musl comes without the kernel's headers.
static void forbid(void) {
    enum {
        LOAD_WORD = 0x20,
        JUMP_IF_EQUAL = 0x15,
        RETURN = 0x06,
        FILTER_MODE = 2,
        ALLOW = 0x7fff0000,
        KILL = 0
    };
    struct {
        uint16_t code;
        uint8_t if_true, if_false;
        uint32_t constant;
    } filter[] = {{LOAD_WORD, 0, 0, 0}, {JUMP_IF_EQUAL, 0, 1, first}, {RETURN, 0, 0, KILL}, {RETURN, 0, 0, ALLOW}};
    struct {
        uint16_t length;
        void *filter;
    } program = {4, filter};
    CHECK(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) && !prctl(PR_SET_SECCOMP, FILTER_MODE, &program));
}

static void exec_self(void) {
    execl("/proc/self/exe", "target", NULL);
}

#define COMMAND(function)                                                                                              \
    { #function, function }
static const struct {
    const char *name;
    void (*run)(void);
} commands[] = {
    COMMAND(each),        COMMAND(churn),        COMMAND(hold),
    COMMAND(release),     COMMAND(fail),         COMMAND(copy),
    COMMAND(call_copies), COMMAND(open_plugin),  COMMAND(call_plugin),
    COMMAND(hire),        COMMAND(crew_churn),   COMMAND(storm),
    COMMAND(calm),        COMMAND(sleep_long),   COMMAND(poll_long),
    COMMAND(spin),        COMMAND(signal_self),  COMMAND(forbid),
    COMMAND(exec_self),   COMMAND(spin_in_rseq), COMMAND(spin_in_vectors),
};

int main(void) {
    signal(SIGUSR1, wake);
    for (;;) {
        char line[256] = {0}, name[256];
        answer();
        ssize_t size = read(0, line, sizeof(line) - 1);
        CHECK(size >= 0);
        if (sscanf(line, "%s %ld %ld", name, &first, &second) < 1)
            return 0;
        // The way a runtime loads a profiler, and then turns it down.
        if (name[0] == '/') {
            void *library = dlopen(name, RTLD_LAZY);
            CHECK(library && dlclose(library) == 0);
        }
        for (size_t index = 0; index < sizeof(commands) / sizeof(*commands); index++)
            if (!strcmp(name, commands[index].name))
                commands[index].run();
    }
}
