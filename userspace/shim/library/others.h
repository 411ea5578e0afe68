// What other allocators have beyond the C library's functions. build.rs reads this list.
