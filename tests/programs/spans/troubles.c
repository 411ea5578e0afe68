// What can go wrong with a ring. Each line on stdin names one thing to do. The library is included, to get at its ring.
#include "memsampler.c"

#include <signal.h>
#include <stdio.h>

static memsampler_type even, odd;
static void *volatile last;

static __attribute__((noinline)) void in_even(void) {
    last = mmap(NULL, 1 << 16, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

static __attribute__((noinline)) void in_odd(void) {
    last = mmap(NULL, 2 << 16, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

// Each span has a label of its own, and 100 of them map something.
static void alternate(long spans) {
    for (long number = 0; number < spans; number++) {
        memsampler_value id = memsampler_number(number);
        memsampler_span span = memsampler_begin(number % 2 ? odd : even, &id, 1);
        if (number % (spans / 50) < 2)
            number % 2 ? in_odd() : in_even();
        memsampler_end(span);
    }
}

static void end_thread(int signal) {
    syscall(SYS_exit, signal);
}

// The library faults as it copies the text, and the thread ends there with no destructor.
static void *die_within_a_record(void *unused) {
    memsampler_begin(odd, NULL, 0);
    memsampler_value unreadable = memsampler_sized_text((char *)8, 100);
    signal(SIGSEGV, end_thread);
    memsampler_begin(odd, &unreadable, 1);
    return unused;
}

// Everything but the library's own way to its lane becomes noise, small numbers as well as large.
static void scribble(void) {
    for (uint64_t *word = &ring->header.claims; word < (uint64_t *)(ring + 1); word++)
        *word = random() % 2 ? (uint64_t)random() % 5000 : (uint64_t)random() << 33 ^ (uint64_t)random();
    ring->header.lanes = UINT64_MAX;
    for (int index = 0; index < BLOCKS; index++)
        ring->blocks[index].claim = (uint64_t)index;
}

// Returns whether the real ring could be cut short. A look-alike without seals is.
static int cut_short(void) {
    char path[80];
    snprintf(path, sizeof path, "/proc/self/map_files/%lx-%lx", (uintptr_t)ring, (uintptr_t)(ring + 1));
    int real = open(path, O_RDWR), fake = memfd_create("memsampler-spans", 0);
    if (real < 0 || ftruncate(fake, sizeof *ring))
        abort();
    open_to_readers(mmap(NULL, sizeof *ring, PROT_READ | PROT_WRITE, MAP_SHARED, fake, 0));
    if (ftruncate(fake, 0) || madvise(ring, sizeof *ring, MADV_REMOVE))
        abort();
    return !ftruncate(real, 0);
}

static long run(const char *command) {
    pthread_t thread;
    if (!strcmp(command, "die\n"))
        return pthread_create(&thread, NULL, die_within_a_record, NULL) || pthread_join(thread, NULL);
    if (!strcmp(command, "cut\n"))
        return cut_short();
    if (!strcmp(command, "scribble\n"))
        scribble();
    else
        alternate(atol(command));
    return ring->header.listen_until != 0;
}

int main(void) {
    even = memsampler_register("test", "even", "id");
    odd = memsampler_register("test", "odd", "id");
    setlinebuf(stdout);
    puts("ready");
    for (char line[32]; fgets(line, sizeof line, stdin);)
        printf("done %ld\n", run(line));
}
