// `stepper STEP FAULT PID VICTIM COMMAND...` becomes COMMAND, which is a memsampler, and holds it just before its
// STEPth system call that bears on the attach while FAULT happens. It says on stderr where that was, and how many steps
// there were if it never got so far.
//
// kill, stop, exit, exec: PID, a `victim`, does that
// die:                    memsampler is killed
// reuse:                  VICTIM is started as PID, and then killed for a stranger with that pid
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/bpf.h>
#include <linux/filter.h>
#include <linux/sched.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#define NOTIFY(call) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF)

static pid_t target, sampler;
static const char *fault, *victim;

static bool status_has(pid_t pid, const char *words) {
    char path[64], text[4096] = "";
    sprintf(path, "/proc/%d/status", pid);
    int file = open(path, O_RDONLY);
    bool is_read = read(file, text, sizeof(text) - 1) > 0;
    close(file);
    return is_read && strstr(text, words);
}

static bool is_traced(void) {
    return !status_has(target, "TracerPid:\t0\n");
}

// A traced process takes no signal until its tracer, which is being held, goes on.
static void await(const char *words) {
    while (!status_has(target, words) && !is_traced())
        usleep(500);
}

static void start_as_target(const char *name) {
    struct clone_args arguments = {.exit_signal = SIGCHLD, .set_tid = (size_t)&target, .set_tid_size = 1};
    int input[2], output[2];
    if (pipe2(input, O_CLOEXEC) || pipe2(output, O_CLOEXEC))
        abort();
    long child = syscall(SYS_clone3, &arguments, sizeof(arguments));
    if (child == 0) {
        dup2(input[0], 0);
        dup2(output[1], 1);
        execl(victim, name, NULL);
    }
    if (child <= 0)
        abort();
    if (strcmp(name, "victim"))
        await("Name:\tstranger");
    else if (read(output[0], input, 1) != 1)
        abort();
}

static void strike(void) {
    if (!strcmp(fault, "kill") || !strcmp(fault, "exit")) {
        kill(target, *fault == 'k' ? SIGKILL : SIGUSR2);
        await("State:\tZ");
    } else if (!strcmp(fault, "stop")) {
        kill(target, SIGSTOP);
        await("State:\tT");
    } else if (!strcmp(fault, "exec")) {
        kill(target, SIGUSR1);
        await("Name:\tsuccessor");
        await("State:\tS");
    } else if (!strcmp(fault, "die")) {
        kill(sampler, SIGKILL);
    } else {
        kill(target, SIGKILL);
        waitpid(target, NULL, 0);
        start_as_target("stranger");
    }
}

static void read_text(char *text, size_t size, __u64 address) {
    memset(text, 0, size);
    struct iovec here = {text, size - 1}, there = {(void *)address, size - 1};
    process_vm_readv(sampler, &here, 1, &there, 1, 0);
}

// Leaves `step` empty unless the call is one. Other threads than these two run at no fixed point.
static void describe(const struct seccomp_notif *call, char *step) {
    const __u64 *args = call->data.args;
    char path[48];
    *step = 0;
    if (call->pid != (__u32)sampler && !status_has(call->pid, "Name:\ttracer"))
        return;
    if (call->data.nr == SYS_openat || call->data.nr == SYS_openat2) {
        read_text(path, sizeof(path), args[1]);
        if ((int)args[0] != AT_FDCWD || !strncmp(path, "/proc/", 6))
            sprintf(step, "open %s", path);
    } else if (call->data.nr == SYS_bpf) {
        if (args[0] == BPF_MAP_UPDATE_ELEM || args[0] == BPF_RAW_TRACEPOINT_OPEN || args[0] == BPF_LINK_CREATE)
            sprintf(step, "bpf %d", (int)args[0]);
    } else if (call->data.nr == SYS_ptrace) {
        sprintf(step, "ptrace %#x", (int)args[0]);
    } else if (call->data.nr != SYS_write) {
        sprintf(step, "call %d", call->data.nr);
    }
}

static void supervise(int listener, long wanted) {
    char step[64], recent[2][64] = {"", ""};
    bool has_begun = false, is_over = false;
    for (long steps = 0;;) {
        struct seccomp_notif call = {};
        if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &call))
            continue;
        if (!is_over && call.data.nr == SYS_write && call.pid == (__u32)sampler) {
            read_text(step, 9, call.data.args[1]);
            // The line that ends an attach, or the report of a command that has none.
            is_over = call.data.args[0] == 1 || (call.data.args[0] == 2 && !strcmp(step, "attached"));
            if (is_over)
                fprintf(stderr, "steps %ld\n", steps);
        }
        if (has_begun && !is_over) {
            describe(&call, step);
            // A loop that polls is one step.
            if (*step && strcmp(step, recent[0]) && strcmp(step, recent[1]))
                strcpy(recent[steps++ % 2], step);
            // A traced process cannot be reaped.
            if (wanted && steps >= wanted && (strcmp(fault, "reuse") || !is_traced())) {
                fprintf(stderr, "struck before %s\n", step);
                strike();
                is_over = true;
            }
        }
        has_begun |= call.data.nr == SYS_pidfd_open;
        ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND,
              &(struct seccomp_notif_resp){.id = call.id, .flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE});
    }
}

int main(int count, char **words) {
    fault = words[2], target = atoi(words[3]), victim = words[4], sampler = getpid();
    struct {
        volatile int is_ready, listener;
    } *shared = mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    // The two share their descriptors until the exec.
    if (syscall(SYS_clone, CLONE_FILES | SIGCHLD, 0, 0, 0, 0) == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        if (!strcmp(fault, "reuse"))
            start_as_target("victim");
        for (shared->is_ready = true; !shared->listener;)
            usleep(500);
        supervise(shared->listener, atol(words[1]));
    }
    while (!shared->is_ready)
        usleep(500);
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        NOTIFY(SYS_pidfd_open),
#ifdef SYS_open
        NOTIFY(SYS_open),
#endif
        NOTIFY(SYS_openat),
        NOTIFY(SYS_openat2),
        NOTIFY(SYS_bpf),
        NOTIFY(SYS_perf_event_open),
        NOTIFY(SYS_ptrace),
        NOTIFY(SYS_pwrite64),
        NOTIFY(SYS_write),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {sizeof(filter) / sizeof(*filter), filter};
    shared->listener = syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER, &program);
    if (shared->listener > 0)
        execv(words[5], words + 5);
    perror("stepper");
    return 2;
}
