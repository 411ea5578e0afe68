// Leaks in C, each of another shape.
#include "driver.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

struct node {
    struct node *next;
};

static void push(struct node **list, void *block) {
    struct node *node = block;
    node->next = *list;
    *list = node;
}

static void free_some(struct node **list, size_t count) {
    for (; count > 0 && *list; count--) {
        struct node *node = *list;
        *list = node->next;
        free(node);
    }
}

// One call in four fails, and returns before its free.
FRAME int dial_upstream(void) {
    char *addresses = fill(malloc(8000), 8000);
    if (pick(4) == 0)
        return -1;
    free(addresses);
    return 0;
}

FRAME void render_status(void) {
    size_t size = 2000 + pick(30000);
    free(fill(malloc(size), size));
}

static void error_path(long number) {
    for (int request = 0; request < 40; request++) {
        dial_upstream();
        render_status();
    }
}

// Each reload forgets the list from the one before.
struct node *blocklist;

FRAME void reload_blocklist(void) {
    blocklist = NULL;
    for (int entry = 0; entry < 3000; entry++)
        push(&blocklist, fill(malloc(1000), 1000));
}

static void steps(long number) {
    render_status();
    if (number % 30 == 0)
        reload_blocklist();
}

// A batch lives for four seconds. Duplicates never join it, so they are not freed with it.
struct node *batch;

FRAME void read_measurement(int is_duplicate) {
    void *measurement = fill(malloc(3000), 3000);
    if (!is_duplicate)
        push(&batch, measurement);
}

static void sawtooth(long number) {
    if (number % 40 == 0)
        free_some(&batch, -1);
    for (int index = 0; index < 120; index++)
        read_measurement(index % 6 == 0);
}

// A backlog from the start is worked off faster than the acknowledgements leak.
struct node *backlog;

static void load_backlog(void) {
    for (int message = 0; message < 320; message++)
        push(&backlog, fill(malloc(200000), 200000));
}

FRAME void acknowledge(void) {
    for (int part = 0; part < 25; part++)
        fill(malloc(2400), 2400);
}

static void drain(long number) {
    if (number % 4 != 0)
        free_some(&backlog, 1);
    acknowledge();
}

// The cache fills for twelve seconds, five times as fast as the labels leak.
void *tiles[1200];

FRAME void cache_tile(size_t index) {
    if (!tiles[index])
        tiles[index] = fill(malloc(25000), 25000);
}

FRAME void format_label(void) {
    fill(malloc(5000), 5000);
}

static void warm_up(long number) {
    for (int request = 0; request < 10; request++) {
        cache_tile((number * 10 + request) % 1200);
        format_label();
    }
}

// Everything goes through two wrappers, and one of their callers does not free.
FRAME void *xmalloc(size_t size) {
    void *block = malloc(size);
    if (!block)
        abort();
    return block;
}

FRAME void *copy_bytes(const void *bytes, size_t size) {
    void *copy = xmalloc(size);
    memcpy(copy, bytes, size);
    return fill(copy, 1);
}

char command_text[8000];

FRAME void split_words(void) {
    free(copy_bytes(command_text, 700));
}

FRAME void expand_alias(void) {
    free(copy_bytes(command_text, 3500));
}

FRAME void match_glob(void) {
    free(fill(xmalloc(6000), 6000));
}

FRAME void draw_prompt(void) {
    free(fill(xmalloc(300), 300));
}

FRAME void set_title(void) {
    fill(copy_bytes(command_text, 3500), 2);
}

static void wrapper(long number) {
    for (int command = 0; command < 20; command++) {
        split_words();
        expand_alias();
        match_glob();
        set_title();
        draw_prompt();
    }
}

// A request's pool is freed with it. One function takes from the server's pool by mistake.
struct pool {
    struct node *chunks;
    size_t left;
} server_pool;

FRAME void add_chunk(struct pool *pool) {
    push(&pool->chunks, fill(malloc(32 * KIB), 32 * KIB));
    pool->left = 32 * KIB - sizeof(struct node);
}

FRAME void *take(struct pool *pool, size_t size) {
    if (pool->left < size)
        add_chunk(pool);
    pool->left -= size;
    return (char *)(pool->chunks + 1) + pool->left;
}

FRAME void parse_query(struct pool *pool) {
    memset(take(pool, 900), 'q', 900);
}

FRAME void read_body(struct pool *pool) {
    memset(take(pool, 32000), 'b', 32000);
}

FRAME void write_reply(struct pool *pool) {
    memset(take(pool, 9000), 'r', 9000);
}

FRAME void rewrite_location(void) {
    memset(take(&server_pool, 4000), 'l', 4000);
}

static void pool(long number) {
    for (int request = 0; request < 20; request++) {
        struct pool request_pool = {0};
        parse_query(&request_pool);
        read_body(&request_pool);
        rewrite_location();
        write_reply(&request_pool);
        free_some(&request_pool.chunks, -1);
    }
}

// One function loses its scratch space, wherever in a document's tree it is called.
volatile long visits;

FRAME void unescape_text(void) {
    fill(malloc(3000), 3000);
    visits++;
}

static void visit(int depth);

#define VISITOR(name)                                                                                                  \
    FRAME void name(int depth) {                                                                                       \
        visit(depth - 1);                                                                                              \
        visits += sizeof #name;                                                                                        \
    }
VISITOR(visit_row)
VISITOR(visit_list)
VISITOR(visit_quote)

static void visit(int depth) {
    static void (*const visitors[])(int) = {visit_row, visit_list, visit_quote};
    if (depth == 0)
        unescape_text();
    else
        visitors[pick(3)](depth);
}

static void many_stacks(long number) {
    for (int text = 0; text < 30; text++)
        visit(3 + pick(4));
}

// One block, which is reallocated whenever it is full.
struct {
    char *bytes;
    size_t length;
    size_t capacity;
} unsent_output;

FRAME void queue_output(size_t size) {
    if (unsent_output.length + size > unsent_output.capacity) {
        unsent_output.capacity = (unsent_output.length + size) / 4 * 5;
        unsent_output.bytes = realloc(unsent_output.bytes, unsent_output.capacity);
    }
    fill(unsent_output.bytes + unsent_output.length, size);
    unsent_output.length += size;
}

static void buffer(long number) {
    render_status();
    queue_output(100000);
}

FRAME void capture_frame(void) {
    void *frame = mmap(NULL, 128 * KIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    fill(frame, 128 * KIB);
}

static void mappings(long number) {
    capture_frame();
}

// Each thread waits for a peer that has gone.
FRAME void *await_peer(void *unused) {
    char window[128 * KIB];
    fill(window, sizeof window);
    for (;;)
        pause();
    return NULL;
}

FRAME void accept_peer(void) {
    pthread_t thread;
    if (pthread_create(&thread, NULL, await_peer, NULL) != 0)
        abort();
    pthread_detach(thread);
}

static void threads(long number) {
    if (number % 2 == 0)
        accept_peer();
}

int main(int argc, char **argv) {
    static const struct scenario scenarios[] = {
        {"error-path", NULL, error_path},
        {"steps", NULL, steps},
        {"sawtooth", NULL, sawtooth},
        {"drain", load_backlog, drain},
        {"warm-up", NULL, warm_up},
        {"wrapper", NULL, wrapper},
        {"pool", NULL, pool},
        {"many-stacks", NULL, many_stacks},
        {"buffer", NULL, buffer},
        {"mappings", NULL, mappings},
        {"threads", NULL, threads},
        {NULL},
    };
    return drive(scenarios, argc, argv);
}
