//! glibc's malloc and jemalloc.
