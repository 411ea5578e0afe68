// Holds and loses blocks in known ways. Each line on stdin adds as many Routes and Replies again, and its end makes
// the program exit, which is when LeakSanitizer looks. With any argument it prints no figures, and also loses one list.
#include <pthread.h>
#include <sys/epoll.h>
#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <memory>
#include <string>
#include <vector>

template <size_t Size> struct Filled {
    Filled() {
        memset(bytes, 1, Size);
    }
    virtual ~Filled() = default;
    char bytes[Size];
};
struct Route : Filled<3000> {};
struct Reply : Filled<1000> {};
struct Session : Filled<500> {};
struct Job : Filled<700> {};
struct Draft : Filled<700> {};
struct Tagged : Filled<200> {};
struct Packed : Filled<200> {};
struct Inner : Filled<200> {};
struct Watched : Filled<200> {};
struct Ring : Filled<400> {
    Ring *next;
};
struct Link : Filled<400> {
    explicit Link(void *next) : next(next) {
    }
    void *next;
};
namespace shop {
struct Cart : Filled<100> {
    std::vector<std::unique_ptr<Session>> sessions;
};
std::vector<std::shared_ptr<Cart>> carts;
} // namespace shop

constexpr int COUNT = 2000;
constexpr int FEW = 100;

std::map<int, std::unique_ptr<Route>> routes;
std::vector<std::string> lines;
std::map<std::string, int> by_secret;
std::vector<void *> forgeries;
uintptr_t tagged[FEW];
char *inner[FEW];
struct __attribute__((packed)) Entry {
    char flags[3];
    Packed *block;
} packed[FEW];
void *volatile last;

static void answer(bool has_figures) {
    printf(has_figures ? "ready route_bytes=%zu\n" : "ready\n", routes.size() * sizeof(Route));
    fflush(stdout);
}

static __attribute__((noinline)) void add_route() {
    routes.emplace(routes.size(), new Route);
}

static __attribute__((noinline)) void lose_reply() {
    last = new Reply;
}

static void grow() {
    for (int i = 0; i < COUNT; i++) {
        add_route();
        lose_reply();
    }
    last = nullptr;
}

static __attribute__((noinline)) void lose_rings() {
    for (int i = 0; i < COUNT / 2; i++) {
        Ring *ring = new Ring;
        ring->next = new Ring;
        ring->next->next = ring;
        last = ring;
    }
    last = nullptr;
}

static __attribute__((noinline)) void lose_list() {
    for (int i = 0; i < COUNT; i++)
        last = new Link(last);
    last = nullptr;
}

// A stale copy of a pointer would hide that its block is lost.
static __attribute__((noinline)) void scrub_stack() {
    volatile char stale[16384];
    for (auto &byte : stale)
        byte = 0;
}

// LeakSanitizer would call most of these lost.
static __attribute__((noinline)) void hide_pointers() {
    int epoll = epoll_create1(0);
    for (int i = 0; i < FEW; i++) {
        tagged[i] = reinterpret_cast<uintptr_t>(new Tagged) | 0xbeefUL << 48 | 1;
        inner[i] = (new Inner)->bytes + 100;
        packed[i].block = new Packed;
        int ends[2];
        epoll_event event = {EPOLLIN, {new Watched}};
        if (pipe(ends) != 0 || epoll_ctl(epoll, EPOLL_CTL_ADD, ends[0], &event) != 0)
            abort();
    }
}

// The secret is a text, a key, and the name in typeinfos that are made up while the program runs.
static void plant(const std::string &secret) {
    Route real;
    void *const *real_typeinfo = reinterpret_cast<void *const *>(&typeid(real));
    static char name[128] = "x";
    snprintf(name, sizeof name, "%zu%s", secret.size(), secret.c_str());
    static void *typeinfos[2][2] = {{real_typeinfo[0], strdup(name)}, {real_typeinfo[0], name}};
    static void *vtables[2][3] = {{nullptr, typeinfos[0]}, {nullptr, typeinfos[1]}};
    for (int i = 0; i < COUNT; i++) {
        lines.push_back(secret + std::string(1000, ' '));
        by_secret[secret + std::to_string(i)] = i;
        void **forgery = static_cast<void **>(calloc(1, 2000));
        forgery[0] = &vtables[i % 2][2];
        forgeries.push_back(forgery);
    }
}

static void *hold_jobs(void *barrier) {
    Job *volatile jobs[FEW];
    for (auto &job : jobs)
        job = new Job;
    volatile char on_stack[128];
    snprintf(const_cast<char *>(on_stack), sizeof on_stack, "%s", getenv("SECRET") ? getenv("SECRET") : "");
    pthread_barrier_wait(static_cast<pthread_barrier_t *>(barrier));
    for (;;)
        pause();
}

int main(int argument_count, char **) {
    grow();
    lose_rings();
    for (int i = 0; i < FEW; i++) {
        shop::carts.push_back(std::make_shared<shop::Cart>());
        for (int j = 0; j < 10; j++)
            shop::carts.back()->sessions.push_back(std::make_unique<Session>());
    }
#ifndef SANITIZED
    hide_pointers();
    // Only the main thread's stack holds these.
    Draft *volatile drafts[FEW];
    for (auto &draft : drafts)
        draft = new Draft;
#endif
    if (const char *secret = getenv("SECRET"))
        plant(secret);
    static pthread_barrier_t barrier;
    pthread_barrier_init(&barrier, nullptr, 2);
    pthread_t thread;
    pthread_create(&thread, nullptr, hold_jobs, &barrier);
    pthread_barrier_wait(&barrier);
    // An optimised build keeps this pointer only in a register.
    char *buffer = static_cast<char *>(malloc(1 << 20));
    memset(buffer, 'x', 1 << 20);
    if (argument_count > 1)
        lose_list();
    scrub_stack();
    answer(argument_count == 1);
    for (char letter; read(0, &letter, 1) == 1;) {
        if (letter == '\n') {
            grow();
            answer(argument_count == 1);
        }
    }
    last = buffer;
}
