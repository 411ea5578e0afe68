// A library to be stripped. Preloaded into `cat`, it takes over before main and speaks as the other workloads do.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

static void *volatile kept;

// Once its first page has other permissions, the mapping of the functions below is not their whole segment.
__asm__(".text\n.balign 4096\npadding: .skip 8192");
extern char padding[] __attribute__((visibility("hidden")));

__attribute__((always_inline)) static inline void grow_table(void) {
    kept = malloc(70000); // The line of grow_table.
}

__attribute__((noipa)) static void load_fonts(void) {
    grow_table(); // The line of load_fonts.
}

__attribute__((constructor)) static void serve(void) {
    if (mprotect(padding, 4096, PROT_READ))
        abort();
    for (puts("ready"); !fflush(stdout) && getchar() != EOF; puts("done"))
        load_fonts();
    _exit(0);
}
