//! mimalloc, tcmalloc and musl.
