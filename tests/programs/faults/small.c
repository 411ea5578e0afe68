// A program for 32-bit x86 that needs no library. It prints "ready", and exits with 3 at the end of stdin.

static long call(long number, long first, const void *second, long third) {
    __asm__ volatile("int $0x80" : "+a"(number) : "b"(first), "c"(second), "d"(third) : "memory");
    return number;
}

void _start(void) {
    enum {
        EXIT = 1,
        READ = 3,
        WRITE = 4
    };
    char byte;
    call(WRITE, 1, "ready\n", 6);
    while (call(READ, 0, &byte, 1) == 1)
        call(WRITE, 1, "done\n", 5);
    call(EXIT, 3, 0, 0);
}
