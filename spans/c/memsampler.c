// The writer's side of the ring that docs/reference/span-ring.md describes. It is one file, to be copied into any
// build.
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include "memsampler.h"
#undef memsampler_begin
#undef memsampler_end

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define MAGIC 0x314e415053534d00ULL
#define TYPES MEMSAMPLER_TYPES
#define LANES 2048
#define BLOCKS 4096
#define MAX_DEPTH MEMSAMPLER_MAX_DEPTH
#define MAX_VALUES 8
#define MAX_TEXT_BYTES 600
#define BLOCK_ROOM 124
#define HELD UINT64_MAX
#define NEVER UINT64_MAX
#define CUT 0x100
#define STEP MEMSAMPLER_STEP
#define LEVEL MEMSAMPLER_LEVEL

enum record_kind {
    SYNC = 1,
    BEGIN,
    END,
    EVENT,
};

struct header {
    uint64_t magic, pid, listen_until, padding[13];
    // On cache lines of their own, since every span reads those above.
    uint64_t claims, types, lanes, refused_types, refused_threads, too_deep, unmatched_ends, spare[9];
};

struct type {
    uint64_t length;
    char text[248];
};

struct lane {
    uint64_t thread, state, block, recorded, spare[4], open[MAX_DEPTH];
};

struct block {
    uint64_t free_from, claim, previous, used, words[BLOCK_ROOM];
};

struct ring {
    struct header header;
    // Type 1 is the first.
    struct type types[TYPES - 1];
    struct lane lanes[LANES];
    struct block blocks[BLOCKS];
};

#define LOAD(word) __atomic_load_n(&(word), __ATOMIC_RELAXED)
#define ACQUIRE(word) __atomic_load_n(&(word), __ATOMIC_ACQUIRE)
#define STORE(word, value) __atomic_store_n(&(word), value, __ATOMIC_RELAXED)
#define PUBLISH(word, value) __atomic_store_n(&(word), value, __ATOMIC_RELEASE)
#define COUNT(word) __atomic_add_fetch(&(word), 1, __ATOMIC_RELAXED)
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)
#define COLD __attribute__((cold, noinline))

static struct ring *ring;
static pthread_key_t exit_key;
__thread struct memsampler_thread memsampler_thread;
static __thread bool has_asked_for_lane;
static __thread struct lane lane_at_fork;

static bool replace(uint64_t *word, uint64_t old, uint64_t value) {
    return __atomic_compare_exchange_n(word, &old, value, false, __ATOMIC_ACQ_REL, __ATOMIC_RELAXED);
}

// The clock.

static uint64_t read_clock(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

#ifdef __x86_64__

// A reading of the clock serves for this many ticks of the processor's counter, which is about 0.2 ms.
#define ANCHOR_TICKS (1 << 19)
// A reading that took longer than this was interrupted.
#define READING_TICKS 1024

// A reading of the clock and of the counter, and the nanoseconds in a tick as a fraction of 2^32. Those are 0 until two
// measurements in a row agree.
static __thread struct { uint64_t time, ticks, scale, measured_scale; } anchor;

static __attribute__((noinline)) uint64_t move_anchor(uint64_t ticks) {
    uint64_t time = read_clock(), elapsed = ticks - anchor.ticks;
    if (elapsed < ANCHOR_TICKS)
        return time;
    // Spans that are far apart gain nothing from an anchor.
    bool is_usable = elapsed < 2 * ANCHOR_TICKS && __builtin_ia32_rdtsc() - ticks < READING_TICKS;
    uint64_t scale = is_usable ? ((time - anchor.time) << 32) / elapsed : 0;
    uint64_t difference = scale > anchor.measured_scale ? scale - anchor.measured_scale : anchor.measured_scale - scale;
    anchor.scale = difference < scale / 1024 ? scale : 0;
    anchor.measured_scale = scale;
    anchor.time = time;
    anchor.ticks = ticks;
    return time;
}

// The time on CLOCK_MONOTONIC, to a few tenths of a microsecond. The counter costs half as much to read as the clock.
static inline uint64_t now(void) {
    uint64_t ticks = __builtin_ia32_rdtsc(), elapsed = ticks - anchor.ticks;
    return elapsed < ANCHOR_TICKS && anchor.scale ? anchor.time + (elapsed * anchor.scale >> 32) : move_anchor(ticks);
}

#else

static inline uint64_t now(void) {
    return read_clock();
}

#endif

// Writing records.

// Takes the next block that is free. One that was just left stays as it is for half a lap, so that it can be read.
static __attribute__((noinline)) struct block *next_block(struct lane *lane) {
    for (int tries = 0; tries < 2 * BLOCKS; tries++) {
        uint64_t claim = COUNT(ring->header.claims), previous = lane->block;
        struct block *block = &ring->blocks[claim % BLOCKS];
        uint64_t free_from = LOAD(block->free_from);
        if (free_from > claim || !replace(&block->free_from, free_from, HELD))
            continue;
        STORE(block->claim, claim);
        __atomic_thread_fence(__ATOMIC_RELEASE);
        STORE(block->previous, previous);
        STORE(block->used, 0);
        PUBLISH(lane->block, claim);
        if (previous)
            PUBLISH(ring->blocks[previous % BLOCKS].free_from, claim + BLOCKS / 2);
        return block;
    }
    return NULL;
}

static uint64_t first_word(enum record_kind kind, uint64_t length, uint64_t argument, uint64_t state) {
    return kind | length << 8 | argument << 16 | (state >> 32) << 32;
}

static uint64_t depth_of(uint64_t state) {
    uint16_t depth = (uint16_t)(state >> 16);
    return depth < MAX_DEPTH ? depth : MAX_DEPTH;
}

// Gives each value its first word, and returns the words that they all take.
static uint64_t measure(const memsampler_value *values, size_t count, uint64_t *firsts) {
    uint64_t words = 0, room = MAX_TEXT_BYTES;
    for (size_t index = 0; index < count; index++) {
        const memsampler_value *value = &values[index];
        uint64_t bytes = 8, kind = value->kind == MEMSAMPLER_REAL ? MEMSAMPLER_REAL : MEMSAMPLER_NUMBER;
        if (value->kind == MEMSAMPLER_TEXT) {
            bytes = value->as.text ? value->length : 0;
            if (bytes == MEMSAMPLER_UNTIL_NUL)
                bytes = strnlen(value->as.text, room + 1);
            kind = bytes > room ? MEMSAMPLER_TEXT | CUT : MEMSAMPLER_TEXT;
            bytes = bytes > room ? room : bytes;
            room -= bytes;
        }
        firsts[index] = kind | bytes << 16;
        words += 1 + (bytes + 7) / 8;
    }
    return words;
}

// `before` is the lane's state before the change that this record tells of.
static __attribute__((noinline)) void record(struct lane *lane, uint64_t before, enum record_kind kind,
                                             uint64_t argument, const memsampler_value *values, size_t count) {
    uint64_t time = now(), until = LOAD(ring->header.listen_until);
    // A reader that has gone no longer renews its lease.
    if (UNLIKELY(time > until) && replace(&ring->header.listen_until, until, 0))
        return;

    uint64_t firsts[MAX_VALUES], depth = depth_of(before);
    count = count < MAX_VALUES ? count : MAX_VALUES;
    uint64_t length = 2 + measure(values, count, firsts);
    struct block *block = &ring->blocks[lane->block % BLOCKS];
    uint64_t used = lane->block ? LOAD(block->used) : BLOCK_ROOM;
    bool needs_sync = lane->recorded != before >> 32;
    if (UNLIKELY(used > BLOCK_ROOM - length - (needs_sync ? 3 + depth : 0))) {
        if (!(block = next_block(lane)))
            return;
        used = 0;
        needs_sync = true;
    }
    uint64_t *word = &block->words[used];
    if (UNLIKELY(needs_sync)) {
        *word++ = first_word(SYNC, 3 + depth, 0, before);
        *word++ = time;
        *word++ = lane->thread;
        for (uint64_t level = 0; level < depth; level++)
            *word++ = lane->open[level];
    }
    uint64_t after = before + STEP;
    *word++ = first_word(kind, length, argument, after);
    *word++ = time;
    for (size_t index = 0; index < count; index++) {
        uint64_t bytes = firsts[index] >> 16;
        *word++ = firsts[index];
        if ((uint8_t)firsts[index] != MEMSAMPLER_TEXT)
            memcpy(word, &values[index].as, 8);
        else if (bytes)
            memcpy(word, values[index].as.text, bytes);
        word += (bytes + 7) / 8;
    }
    lane->recorded = after >> 32;
    PUBLISH(block->used, (uint64_t)(word - block->words));
}

// Counts a change, and says whether to record it. The state comes first, so that a reader which has just come gets
// either the state or the record.
static inline bool change(struct lane *lane, uint64_t state) {
    PUBLISH(lane->state, state);
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    return UNLIKELY(LOAD(ring->header.listen_until));
}

// Threads.

static struct lane *own_lane(void) {
    return (struct lane *)memsampler_thread.lane;
}

static COLD struct lane *take_lane(void) {
    if (has_asked_for_lane || !__atomic_load_n(&ring, __ATOMIC_ACQUIRE))
        return NULL;
    has_asked_for_lane = true;
    uint64_t thread = (uint64_t)syscall(SYS_gettid), count;
    for (uint64_t index = 0; index < LANES; index++) {
        struct lane *lane = &ring->lanes[index];
        if (LOAD(lane->thread) || !replace(&lane->thread, 0, thread))
            continue;
        while ((count = LOAD(ring->header.lanes)) <= index && !replace(&ring->header.lanes, count, index + 1))
            ;
        lane->recorded = NEVER;
        pthread_setspecific(exit_key, lane);
        memsampler_thread = (struct memsampler_thread){(uint64_t *)lane, &ring->header.listen_until};
        return lane;
    }
    COUNT(ring->header.refused_threads);
    return NULL;
}

static inline struct lane *lane_for(memsampler_type type) {
    struct lane *lane = own_lane();
    return UNLIKELY(type - 1 >= TYPES - 1) ? NULL : lane ? lane : take_lane();
}

static void leave_lane(void *value) {
    struct lane *lane = value;
    uint64_t before = lane->state;
    if (depth_of(before) && change(lane, (before + STEP) & -STEP))
        record(lane, before, END, 0, NULL, 0);
    memsampler_thread.lane = NULL;
    PUBLISH(lane->thread, 0);
}

// Making the ring.

// The seals assure the reader that no page of it can vanish.
static struct ring *map_ring(void) {
    struct rlimit limit;
    // A file past the limit would bring SIGXFSZ.
    if (getrlimit(RLIMIT_FSIZE, &limit) || limit.rlim_cur < sizeof(struct ring))
        return NULL;
    int file = memfd_create("memsampler-spans", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (file < 0)
        return NULL;
    void *memory = MAP_FAILED;
    if (!ftruncate(file, sizeof(struct ring)) && !fcntl(file, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL))
        memory = mmap(NULL, sizeof(struct ring), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
    return memory == MAP_FAILED ? NULL : memory;
}

static void open_to_readers(struct ring *fresh) {
    fresh->header.pid = (uint64_t)getpid();
    PUBLISH(fresh->header.magic, MAGIC);
}

static void before_fork(void) {
    if (own_lane())
        lane_at_fork = *own_lane();
}

// The child gets a ring of its own at the same address, with its types and this thread's open spans.
static void in_child(void) {
    if (!ring)
        return;
    int saved = errno;
    struct ring *fresh = map_ring();
    if (fresh) {
        uint64_t types = fresh->header.types = LOAD(ring->header.types);
        for (uint64_t index = 0; index < types && index < TYPES - 1; index++)
            if (ACQUIRE(ring->types[index].length))
                fresh->types[index] = ring->types[index];
    }
    if (fresh && mremap(fresh, sizeof *ring, sizeof *ring, MREMAP_MAYMOVE | MREMAP_FIXED, ring) == ring) {
        struct lane *lane = own_lane();
        if (lane) {
            *lane = lane_at_fork;
            lane->thread = (uint64_t)getpid();
            lane->block = 0;
            lane->recorded = NEVER;
            ring->header.lanes = (uint64_t)(lane - ring->lanes) + 1;
        }
        open_to_readers(ring);
    } else {
        pthread_setspecific(exit_key, NULL);
        memsampler_thread.lane = NULL;
        ring = NULL;
    }
    errno = saved;
}

// Under `memsampler -- COMMAND` the first spans count too, at the price of a short wait.
static void wait_for_launcher(struct ring *fresh) {
    const char *launcher = getenv("MEMSAMPLER_LAUNCHER");
    if (!launcher || strtol(launcher, NULL, 10) != getppid())
        return;
    for (int waits = 0; waits < 2000 && !LOAD(fresh->header.listen_until); waits++)
        usleep(1000);
}

static void make_ring(void) {
    int saved = errno;
    struct ring *fresh = pthread_key_create(&exit_key, leave_lane) ? NULL : map_ring();
    if (fresh && !pthread_atfork(before_fork, NULL, in_child)) {
        open_to_readers(fresh);
        wait_for_launcher(fresh);
        __atomic_store_n(&ring, fresh, __ATOMIC_RELEASE);
    }
    errno = saved;
}

// After a dlclose, no thread's exit may call into this code.
static __attribute__((destructor)) void unload(void) {
    if (ring)
        pthread_key_delete(exit_key);
}

// The interface.

memsampler_type memsampler_register(const char *provider, const char *name, const char *keys) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_ring);
    if (!ring)
        return 0;
    const char *parts[] = {provider, name, keys};
    struct type wanted = {0, {0}};
    for (int part = 0; part < 3; part++) {
        size_t length = parts[part] ? strlen(parts[part]) : 0;
        if (length >= sizeof wanted.text - wanted.length) {
            COUNT(ring->header.refused_types);
            return 0;
        }
        memcpy(wanted.text + wanted.length, length ? parts[part] : "", length);
        wanted.length += length + 1;
    }
    for (uint32_t index = 0; index < TYPES - 1; index++) {
        struct type *type = &ring->types[index];
        if (LOAD(ring->header.types) == index && replace(&ring->header.types, index, index + 1)) {
            memcpy(type->text, wanted.text, sizeof wanted.text);
            PUBLISH(type->length, wanted.length);
        }
        if (ACQUIRE(type->length) == wanted.length && !memcmp(type->text, wanted.text, wanted.length))
            return index + 1;
    }
    COUNT(ring->header.refused_types);
    return 0;
}

void memsampler_emit(memsampler_type type, const memsampler_value *values, size_t count) {
    struct lane *lane = lane_for(type);
    if (UNLIKELY(!lane))
        return;
    uint64_t before = lane->state;
    if (change(lane, before + STEP))
        record(lane, before, EVENT, type, values, count);
}

memsampler_span memsampler_begin(memsampler_type type, const memsampler_value *values, size_t count) {
    memsampler_span none = {NULL, 0};
    struct lane *lane = lane_for(type);
    if (UNLIKELY(!lane))
        return none;
    uint64_t before = lane->state, depth = depth_of(before), entry = before + STEP + type;
    if (UNLIKELY(depth == MAX_DEPTH)) {
        if (LOAD(ring->header.listen_until))
            COUNT(ring->header.too_deep);
        return none;
    }
    PUBLISH(lane->open[depth], entry);
    if (change(lane, before + STEP + LEVEL))
        record(lane, before, BEGIN, type, values, count);
    return (memsampler_span){(uint64_t *)lane, entry};
}

void memsampler_end(memsampler_span span) {
    struct lane *lane = (struct lane *)span.lane;
    uint64_t before = lane && lane == own_lane() ? lane->state : 0, depth = depth_of(span.entry);
    if (UNLIKELY(depth >= depth_of(before) || lane->open[depth] != span.entry)) {
        if (lane && ring)
            COUNT(ring->header.unmatched_ends);
    } else if (change(lane, ((before + STEP) & -STEP) | depth * LEVEL)) {
        record(lane, before, END, depth, NULL, 0);
    }
}
