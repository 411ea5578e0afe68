//! Allocators other than glibc's.
