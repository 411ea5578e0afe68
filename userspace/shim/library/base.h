// Types and shorthands. The library includes no system header and links against nothing.
#pragma once

typedef __UINT8_TYPE__ u8;
typedef __UINT32_TYPE__ u32;
typedef __UINT64_TYPE__ u64;
typedef __INT64_TYPE__ s64;
typedef unsigned __int128 u128;
typedef _Bool bool;

#define true 1
#define false 0
#define NULL ((void *)0)
#define U64_MAX (~(u64)0)
// 2^64 over the golden ratio. Multiplying by it spreads evenly spaced keys evenly.
#define GOLDEN 0x9e3779b97f4a7c15

#define INLINE static inline __attribute__((always_inline))
#define OUTLINE static __attribute__((noinline))
#define likely(condition) __builtin_expect(!!(condition), 1)
#define unlikely(condition) __builtin_expect(!!(condition), 0)

#define load(place) __atomic_load_n(&(place), __ATOMIC_ACQUIRE)
#define add(place, amount) __atomic_fetch_add(&(place), amount, __ATOMIC_RELAXED)
// On failure, `expected` receives what was there.
#define replace(place, expected, value)                                                                                \
    __atomic_compare_exchange_n(&(place), &(expected), value, false, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE)

#include "arch.h"
