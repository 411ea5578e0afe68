// Waits for SIGUSR1, and then leaks until the OOM killer takes it. Without the signal it serves as a pod's sandbox.
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define BLOCK_BYTES 100000
#define PAUSE_MICROSECONDS 20000

static void *volatile last_block;

__attribute__((noinline)) static void lose_a_block(void) {
    last_block = malloc(BLOCK_BYTES);
    memset(last_block, 1, BLOCK_BYTES);
}

int main(void) {
    // A container's first process gets only the signals that it asks for.
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGUSR1);
    sigaddset(&signals, SIGTERM);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    int received = 0;
    sigwait(&signals, &received);
    while (received == SIGUSR1) {
        lose_a_block();
        usleep(PAUSE_MICROSECONDS);
    }
}
