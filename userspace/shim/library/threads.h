// Each thread's countdown. It lives in a table keyed by the thread pointer, since real TLS would need the loader's
// help.
//
// A key is the thread pointer plus the salt. A new salt thus empties the table, of dead threads too, and a gap can be
// redrawn at any time without bias, because the exponential distribution has no memory.
#pragma once

#define THREAD_BITS 12
#define THREADS (1 << THREAD_BITS)
#define MAX_PROBES 16

struct thread {
    // An allocation of this many bytes would be sampled.
    _Alignas(CACHE_LINE) u64 countdown;
    // What the countdown was drawn with.
    u64 interval;
    u64 random;
    // The thread's own mark while it is inside the allocator.
    u64 inside;
};

// Apart from the countdowns, so that a thread that looks past another's key reads no line that the other writes.
static u64 thread_keys[THREADS];
static struct thread threads[THREADS];

INLINE u64 first_slot(u64 pointer) {
    return pointer * GOLDEN >> (64 - THREAD_BITS);
}

// The calling thread's entry, if it is in the first place to look.
INLINE bool is_at_home(struct thread **thread) {
    u64 pointer = thread_pointer(), slot = first_slot(pointer);
    *thread = &threads[slot];
    return thread_keys[slot] == pointer + memsampler_control.salt;
}

// A mark left by a call that never returned, as in the child of a fork, means nothing to a later session.
INLINE u64 own_mark(void) {
    return thread_pointer() + memsampler_control.session;
}

OUTLINE void redraw(struct thread *thread) {
    u64 interval = thread->interval = current_interval();
    bool is_random = interval != 0 && interval != NEVER;
    thread->countdown = is_random ? draw_gap(interval, next_random(&thread->random)) : interval;
}

// NULL if the table is too crowded.
OUTLINE struct thread *find_or_claim_thread(void) {
    u64 pointer = thread_pointer(), salt = load(memsampler_control.salt), key = pointer + salt;
    for (u64 probe = 0; probe < MAX_PROBES; probe++) {
        u64 slot = (first_slot(pointer) + probe) % THREADS, found = load(thread_keys[slot]);
        struct thread *thread = &threads[slot];
        if (found == key)
            return thread;
        bool is_stale = (found - salt) >> ADDRESS_BITS;
        if (is_stale && replace(thread_keys[slot], found, key)) {
            thread->random = next_random(&thread->random) ^ key;
            redraw(thread);
            return thread;
        }
    }
    return NULL;
}

// For a thread without an entry: the interval if the allocation is a sample, else NEVER.
OUTLINE u64 decide_alone(u64 size) {
    static _Alignas(CACHE_LINE) u64 shared_random;
    struct thread passing = {.random = add(shared_random, GOLDEN)};
    redraw(&passing);
    return passing.countdown > size ? NEVER : passing.interval;
}
