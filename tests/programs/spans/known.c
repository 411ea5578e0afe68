// Spans and events with known answers, which known.rs repeats. It works once for each line on stdin.
//   known           as it is
//   known forked    in a child, while the parent goes on to other spans
//   known once      at once, and exits
//   known LIBRARY   with the inner span from a second copy of the library
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "memsampler.h"

static memsampler_type session, resize, decode, paid;
static __typeof__(memsampler_begin) *begin_inner = memsampler_begin;
static __typeof__(memsampler_end) *end_inner = memsampler_end;
static void *volatile last;

static __attribute__((noinline)) void leak(size_t bytes) {
    for (int block = 0; block < 10; block++)
        last = malloc(bytes);
}

static __attribute__((noinline)) void fill_pages(void) {
    last = mmap(NULL, 4 << 20, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memset(last, 1, 4 << 20);
    last = NULL;
}

static __attribute__((noinline)) void spin(void) {
    for (clock_t end = clock() + CLOCKS_PER_SEC / 10; clock() < end;)
        for (volatile int turn = 0; turn < 100000; turn++)
            ;
}

// The thread ends with its span open.
static void *brief_thread(void *unused) {
    memsampler_value tenant = memsampler_text("brief");
    memsampler_begin(resize, &tenant, 1);
    leak(100);
    return unused;
}

static void work(void) {
    leak(1000);
    memsampler_value labels[] = {memsampler_sized_text("acme, inc.", 4), memsampler_number(640)};
    memsampler_span outer = memsampler_begin(resize, labels, 2);
    leak(10000);
    memsampler_value width = memsampler_number(7);
    memsampler_span inner = begin_inner(decode, &width, 1);
    leak(3000);
    fill_pages();
    spin();
    end_inner(inner);
    for (int order = 0; order < 100; order++) {
        memsampler_value fields[] = {memsampler_number(order), memsampler_real(9.5), memsampler_text("caf\xc3\xa9")};
        memsampler_emit(paid, fields, 3);
    }
    memsampler_end(outer);
    leak(1000);
    for (int number = 0; number < 3; number++) {
        pthread_t thread;
        pthread_create(&thread, NULL, brief_thread, NULL);
        pthread_join(thread, NULL);
    }
}

int main(int count, char **arguments) {
    const char *mode = count > 1 ? arguments[1] : "";
    __typeof__(memsampler_register) *register_inner = memsampler_register;
    if (*mode == '/') {
        void *library = dlopen(mode, RTLD_NOW);
        register_inner = dlsym(library, "memsampler_register");
        begin_inner = dlsym(library, "memsampler_begin");
        end_inner = dlsym(library, "memsampler_end");
    }
    session = memsampler_register("shop", "session", "user");
    resize = memsampler_register("shop", "resize", "tenant,width");
    decode = register_inner("shop", "decode", "width");
    paid = memsampler_register("shop", "paid", "order,amount,note");
    memsampler_value user = memsampler_text("ada");
    memsampler_span whole = memsampler_begin(session, &user, 1);
    if (!strcmp(mode, "once")) {
        work();
        return 0;
    }
    if (!strcmp(mode, "forked") && fork()) {
        memsampler_end(whole);
        memsampler_begin(decode, NULL, 0);
        return wait(NULL) < 0;
    }
    setlinebuf(stdout);
    for (puts("ready"); getchar() == '\n'; puts("done"))
        work();
}
