// Workloads for threads, signals, fork and exec.

static void *volatile mailbox;
static pthread_barrier_t all_started;

// Each thread frees what another allocated, so addresses pass between threads all the time.
STEP void *trading(void *unused) {
    for (int i = 0; i < 5000; i++)
        free(__atomic_exchange_n(&mailbox, keep(realloc(keep(malloc(40)), 2000)), __ATOMIC_SEQ_CST));
    return unused;
}

STEP void *on_thread(void *unused) {
    pthread_setname_np(pthread_self(), "worker");
    by_malloc();
    touch(map_aligned(MIB, READ_WRITE), MIB);
    pthread_barrier_wait(&all_started);
    trading(NULL);
    return keep(&mailbox);
}

STEP void threads(void) {
    pthread_t workers[8];
    pthread_barrier_init(&all_started, NULL, 8);
    for (int i = 0; i < 8; i++)
        check(pthread_create(&workers[i], NULL, on_thread, NULL));
    for (int i = 0; i < 8; i++)
        pthread_join(workers[i], NULL);
    free(__atomic_exchange_n(&mailbox, NULL, __ATOMIC_SEQ_CST));
}

STEP void descend(int depth) {
    if (depth > 1)
        descend(depth - 1);
    else
        by_malloc();
    keep(&mailbox);
}

STEP void with_hole(void) {
    char untouched[80000];
    keep(untouched);
    by_calloc();
    keep(untouched);
}

STEP void on_signal(int number) {
    by_strdup();
    keep(&mailbox);
}

STEP void deep(void) {
    descend(200);
    with_hole();
    signal(SIGUSR1, on_signal);
    check(raise(SIGUSR1));
}

STEP void in_child(void) {
    keep(malloc(777777));
    touch(map_aligned(8 * MIB, READ_WRITE), 8 * MIB);
}

static int has_breakpoint(volatile void *function) {
#ifdef __aarch64__
    return *(volatile uint32_t *)function >> 21 == 0xd4200000 >> 21;
#else
    return *(volatile unsigned char *)function == 0xcc;
#endif
}

// Answers with the child's status, and whether it was rid of the breakpoint on malloc within ten seconds.
STEP void forks(void) {
    void *kept = holds_at_peak();
    if (fork() == 0) {
        free(kept);
        in_child();
        for (int i = 0; i < 1000 && has_breakpoint(malloc); i++) {
            free(keep(malloc(1)));
            usleep(10000);
        }
        _exit(has_breakpoint(malloc));
    }
    int status;
    wait(&status);
    answer[0] = status;
}

STEP void execs(void) {
    in_child();
    execl("/proc/self/exe", arguments[0], "peak", NULL);
    abort();
}

STEP void in_user_mode(void) {
    for (long end = nanoseconds(CLOCK_THREAD_CPUTIME_ID) + 700000000; nanoseconds(CLOCK_THREAD_CPUTIME_ID) < end;)
        for (volatile int i = 0; i < 1000000; i++) {
        }
}

STEP void in_kernel_mode(void) {
    for (long end = nanoseconds(CLOCK_THREAD_CPUTIME_ID) + 700000000; nanoseconds(CLOCK_THREAD_CPUTIME_ID) < end;)
        check(munmap(keep(mmap(NULL, 8 * MIB, READ_WRITE, ANONYMOUS | MAP_POPULATE, -1, 0)), 8 * MIB));
}

STEP void spin(void) {
    in_user_mode();
    in_kernel_mode();
    keep(&mailbox);
}

// Kills the process for the system call that a return probe makes, as a filter that has not heard of it would.
static void install_filter(void) {
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, 335, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {4, filter};
    check(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program));
}

STEP void filtered(void) {
    by_malloc();
    keep(&mailbox);
}

STEP void hostile(void) {
    prctl(PR_SET_NAME, "a;b\n\033[2J\"<c>");
    by_mmap_threshold();
    keep(&mailbox);
}
