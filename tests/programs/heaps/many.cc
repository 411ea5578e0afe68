// many COUNT: that many blocks of about 100 bytes, in a random tree below one variable, and a hundredth as many lost.
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <random>
#include <vector>

struct Branch {
    virtual ~Branch() = default;
    Branch *child = nullptr;
    Branch *sibling = nullptr;
    char name[80] = "a name that is long enough to fill a good part of its field";
};
struct Stray : Branch {};

Branch *tree;
Stray *volatile last;

int main(int, char **arguments) {
    long count = atol(arguments[1]);
    {
        std::mt19937_64 random;
        std::vector<Branch *> all;
        all.reserve(count);
        all.push_back(tree = new Branch);
        for (long i = 1; i < count; i++) {
            Branch *parent = all[random() % i];
            all.push_back(new Branch);
            all.back()->sibling = parent->child;
            parent->child = all.back();
            if (i % 100 == 0)
                last = new Stray;
        }
        last = nullptr;
    }
    printf("ready %zu\n", sizeof(Branch));
    fflush(stdout);
    for (char letter; read(0, &letter, 1) == 1;) {
    }
}
