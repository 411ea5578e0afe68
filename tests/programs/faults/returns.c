// Has a malloc of its own, which notices a return probe. Each line on stdin installs a seccomp filter that kills for
// the system call of a return probe, and leaks a block. The answer is how many returns have been hijacked.
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

extern char __executable_start[], etext[];
static _Alignas(16) char pool[1 << 20];
static size_t used;
static long hijacked;

__attribute__((noipa)) void *malloc(size_t size) {
    char *caller = __builtin_return_address(0);
    hijacked += size == 1001 && (caller < __executable_start || caller >= etext);
    used += (size + 15) / 16 * 16;
    return pool + sizeof(pool) - used;
}

__attribute__((noipa)) void free(void *block) {
    __asm__ volatile("nop" : : "r"(block) : "memory");
}

__attribute__((noipa)) static void leaks(void) {
    __asm__ volatile("" : : "r"(malloc(1001)) : "memory");
}

int main(void) {
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, 335, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    setvbuf(stdout, NULL, _IOLBF, 0);
    puts("ready");
    for (char c; read(0, &c, 1) == 1;) {
        if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, 2, &(struct sock_fprog){4, filter}))
            abort();
        leaks();
        printf("done %ld\n", hijacked);
    }
}
