// Leaves pages untouched wherever memsampler looks. It says "ready" and the addresses of three pages, then "done" to
// each line. A line makes it map memory from beneath three pieces of generated code, and "write" first touches the page
// in private memory. Its argument is a folder for a file.
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#define CHECK(condition) ((condition) ? (void)0 : (perror(#condition), exit(1)))

// What one page table covers at the largest page size that is tested.
#define TABLE_REACH (32 << 20)
#define SIZE (2 * TABLE_REACH)

// The start of a function that calls its argument, and its end. On x86-64 only the end tells the size of its frame.
#if defined(__x86_64__)
static const uint8_t call[] = {0x48, 0x83, 0xec, 0x18, 0xff, 0xd7}; // sub rsp, 24; call rdi
static const uint8_t epilogue[] = {0x48, 0x83, 0xc4, 0x18, 0xc3};   // add rsp, 24; ret
#else
static const uint32_t call[] = {0xa9bf7bfd, 0x910003fd, 0xd63f0000}; // stp x29, x30, [sp, -16]!; mov x29, sp; blr x0
static const uint32_t epilogue[] = {0xa8c17bfd, 0xd65f03c0};         // ldp x29, x30, [sp], 16; ret
#endif

// Each is the address to which a piece of generated code would return. It is the first that a new page table covers.
static char *in_private, *in_shared, *in_file;
static void *volatile large_block;

// No callee ever returns, so the target itself never touches the page with the epilogue.
static char *generate(int flags, int file) {
    char *room = mmap(NULL, SIZE + TABLE_REACH, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(room != MAP_FAILED);
    char *start = room + -(uintptr_t)room % TABLE_REACH;
    CHECK(mmap(start, SIZE, PROT_READ | PROT_WRITE | PROT_EXEC, flags | MAP_FIXED, file, 0) == start);
    if (file >= 0) {
        CHECK(ftruncate(file, SIZE) == 0);
        CHECK(pwrite(file, epilogue, sizeof epilogue, TABLE_REACH) > 0);
    }
    char *end = start + TABLE_REACH;
    memcpy(end - sizeof call, call, sizeof call);
    __builtin___clear_cache(end - sizeof call, end);
    return end;
}

static void call_through(char *end, void (*callee)(void)) {
    ((void (*)(void (*)(void)))(end - sizeof call))(callee);
    abort();
}

__attribute__((noinline)) static void serve(void) {
    // A hole in the stack, between this frame and its callers.
    char line[64 << 10];
    printf("ready %ld %ld %ld\n", (long)in_private, (long)in_shared, (long)in_file);
    while (fflush(stdout) == 0 && fgets(line, sizeof line, stdin)) {
        if (strcmp(line, "write\n") == 0)
            *in_private = 1;
        CHECK(mmap(NULL, 1 << 20, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED);
        puts("done");
    }
    exit(0);
}

__attribute__((noinline)) static void below_shared_code(void) {
    call_through(in_file, serve);
}

__attribute__((noinline)) static void below_private_code(void) {
    call_through(in_shared, below_shared_code);
}

int main(int count, char **arguments) {
    // Otherwise the kernel could add to RSS by itself.
    CHECK(count == 2 && prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0) == 0);
    CHECK(chdir(arguments[1]) == 0);
    in_private = generate(MAP_PRIVATE | MAP_ANONYMOUS, -1);
    in_shared = generate(MAP_SHARED, memfd_create("code", 0));
    in_file = generate(MAP_PRIVATE, open("code", O_RDWR | O_CREAT, 0600));
    // The census looks for a header at the start of these, and for a thread's control block at the top of the last.
    CHECK(mmap(NULL, SIZE, PROT_READ, MAP_PRIVATE, open("/proc/self/exe", O_RDONLY), 0) != MAP_FAILED);
    large_block = malloc(SIZE);
    char *stack = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(stack != MAP_FAILED && mprotect(stack, getpagesize(), PROT_NONE) == 0);
    call_through(in_private, below_private_code);
}
