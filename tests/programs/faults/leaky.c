// `leaky BYTES [fork|spawn]` leaks that much at once, and exits. With a second word a child does so in its place.
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

__attribute__((noipa)) static void drops_receipts(long bytes) {
    for (; bytes > 0; bytes -= 10000)
        __asm__ volatile("" : : "r"(malloc(10000)) : "memory");
}

int main(int count, char **words) {
    pid_t child;
    if (count == 2 || (!strcmp(words[2], "fork") && fork() == 0))
        drops_receipts(atol(words[1]));
    else if (!strcmp(words[2], "spawn") &&
             posix_spawn(&child, words[0], NULL, NULL, (char *[]){words[0], words[1], NULL}, NULL))
        return 1;
    wait(NULL);
}
