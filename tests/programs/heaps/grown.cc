// Has grown before anyone looks: it holds Routes, has lost Replies, and keeps $SECRET in both. With an argument, it
// also keeps Keys that only memory with MADV_DONTDUMP points to. It exits at the end of stdin.
#include <sys/mman.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <memory>

template <size_t Size> struct Filled {
    Filled() {
        memset(bytes, 1, Size);
        strcpy(bytes, getenv("SECRET"));
    }
    virtual ~Filled() = default;
    char bytes[Size];
};
struct Route : Filled<2000> {};
struct Reply : Filled<4000> {};
struct Key : Filled<100> {};

constexpr int COUNT = 2500;

std::map<int, std::unique_ptr<Route>> routes;
Reply *volatile last;

static void grow() {
    for (int i = 0; i < COUNT; i++) {
        routes[i] = std::make_unique<Route>();
        last = new Reply;
    }
    last = nullptr;
}

static void hide_keys() {
    size_t size = COUNT * sizeof(Key *);
    auto keys = static_cast<Key **>(mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    madvise(keys, size, MADV_DONTDUMP);
    for (int i = 0; i < COUNT; i++) {
        keys[i] = new Key;
    }
}

int main(int count, char **) {
    grow();
    if (count > 1) {
        hide_keys();
    }
    puts("ready");
    fflush(stdout);
    return getchar() != EOF;
}
