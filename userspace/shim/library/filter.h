// The set of live sampled blocks, so that only their frees reach a probe.
//
// A byte of `cells` counts the members whose addresses fall on it, and lets most frees go after one load. The rest
// consult `buckets`, which is exact: the allocator reuses hot addresses, so a false positive would trap again and
// again. A block that does not fit saturates its cell, and every free on that cell is then reported.
#pragma once

#define CELLS (1 << 18)
#define SATURATED 255
#define BUCKET_BITS 13
#define BUCKET_SIZE 32
#define ALIGNMENT_BITS 3
#define HASH_BITS (ADDRESS_BITS - ALIGNMENT_BITS)
#define TAG_BITS (HASH_BITS - BUCKET_BITS)

_Static_assert(TAG_BITS <= 32, "a tag must fit a slot");

struct {
    _Alignas(CACHE_LINE) u8 cells[CELLS];
    u32 buckets[1 << BUCKET_BITS][BUCKET_SIZE];
} memsampler_filter;

// Neighbouring blocks share a cache line here too.
INLINE u8 *cell_of(void *block) {
    return &memsampler_filter.cells[((u64)block >> 4) % CELLS];
}

INLINE bool may_be_sampled(void *block) {
    return __atomic_load_n(cell_of(block), __ATOMIC_RELAXED);
}

// The hash is a bijection, so bucket and tag together are the whole address. NULL if they cannot be.
INLINE u32 *bucket_of(void *block, u32 *tag) {
    u64 address = address_of(block);
    u64 hash = (address >> ALIGNMENT_BITS) * (GOLDEN >> (64 - HASH_BITS) | 1) % ((u64)1 << HASH_BITS);
    // Zero is an empty slot. Without a bit to spare, one address in 2^32 has no tag.
    *tag = hash | (u64)1 << TAG_BITS;
    bool fits = *tag && !(address >> ADDRESS_BITS) && address % (1 << ALIGNMENT_BITS) == 0;
    return fits ? memsampler_filter.buckets[hash >> TAG_BITS] : NULL;
}

// Plain loads, so that this becomes vector code. Only the block's owner adds or removes its tag.
INLINE bool holds(const u32 *bucket, u32 tag) {
    u32 found = 0;
    for (int slot = 0; slot < BUCKET_SIZE; slot++)
        found |= bucket[slot] == tag;
    return found;
}

INLINE bool exchange_tag(u32 *bucket, u32 from, u32 to) {
    for (int slot = 0; slot < BUCKET_SIZE; slot++) {
        u32 found = load(bucket[slot]);
        if (found == from && replace(bucket[slot], found, to))
            return true;
    }
    return false;
}

INLINE void adjust(u8 *cell, int change) {
    u8 count = load(*cell);
    while (count != SATURATED && count + change >= 0 && !replace(*cell, count, count + change)) {
    }
}

static void remember(void *block) {
    u32 tag, *bucket = bucket_of(block, &tag);
    // It is there already if an earlier block at this address was freed behind the shim's back.
    if (bucket && holds(bucket, tag))
        return;
    if (bucket && exchange_tag(bucket, 0, tag))
        adjust(cell_of(block), 1);
    else
        __atomic_store_n(cell_of(block), SATURATED, __ATOMIC_RELEASE);
}

// Whether the block may have been a member.
INLINE bool forget(void *block) {
    u32 tag, *bucket = bucket_of(block, &tag);
    if (!bucket || !holds(bucket, tag) || !exchange_tag(bucket, tag, 0))
        return load(*cell_of(block)) == SATURATED;
    adjust(cell_of(block), -1);
    return true;
}
