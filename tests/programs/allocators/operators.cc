// A C++ program that leaks known amounts, runs out of memory, and aborts if that goes otherwise than the standard says.

#include <new>
#include <sys/resource.h>

#include "functions.h"

static const std::align_val_t WIDE{128};
static volatile size_t too_much = (size_t)1 << 60;

SITE by_new(void) {
    keep(operator new(1100));
    keep(operator new[](200, std::nothrow));
    // Too large for any thread's cache, so it takes the slow way out.
    keep(operator new[](300000));
}

SITE by_aligned_new(void) {
    keep(operator new(1280, WIDE));
    keep(operator new[](128, WIDE, std::nothrow));
}

SITE deletes_all(void) {
    operator delete(keep(operator new(100)));
    operator delete(keep(operator new(200)), 200);
    operator delete[](keep(operator new[](300)), 300);
    operator delete(keep(operator new(400, std::nothrow)), std::nothrow);
    operator delete(keep(operator new(128, WIDE)), WIDE);
    operator delete[](keep(operator new[](256, WIDE)), 256, WIDE);
    STAY;
}

// Further down the stack than the call that threw.
SITE after_a_catch(void) {
    keep(operator new(77));
}

template <class Exception> static void must_throw(std::new_handler handler) {
    std::set_new_handler(handler);
    for (int is_aligned = 0; is_aligned < 2; is_aligned++) {
        try {
            keep(is_aligned ? operator new(too_much, WIDE) : operator new(too_much));
            abort();
        } catch (const Exception &) {
        }
    }
    std::set_new_handler(nullptr);
}

struct Exhausted {};

static rlimit limit;

// The handler makes room, and `new` tries again.
static void must_recover(void) {
    getrlimit(RLIMIT_AS, &limit);
    rlimit none = {0, limit.rlim_max};
    std::set_new_handler([] { setrlimit(RLIMIT_AS, &limit); });
    setrlimit(RLIMIT_AS, &none);
    operator delete(keep(operator new(256 << 20)));
    setrlimit(RLIMIT_AS, &limit);
    std::set_new_handler(nullptr);
}

SITE runs_out(void) {
    if (operator new(too_much, std::nothrow))
        abort();
    // A mimalloc that was compiled as C, as Debian's is, aborts where it should throw.
    if (mi_free_size && !getenv("MIMALLOC_THROWS"))
        return;
    static bool has_recovered;
    if (!has_recovered)
        must_recover();
    has_recovered = true;
    must_throw<Exhausted>([] { throw Exhausted(); });
    must_throw<std::bad_alloc>([] { std::set_new_handler(nullptr); });
    must_throw<std::bad_alloc>(nullptr);
}

SITE round_of_work(void) {
    use_functions();
    by_new();
    by_aligned_new();
    deletes_all();
    runs_out();
    after_a_catch();
    STAY;
}
