//! The list of allocators.

use crate::allocator::Allocator;

/// Every supported allocator, in the order to look for them. The C libraries come last, because a replacement may also
/// define some of their private names.
pub static ALLOCATORS: &[&dyn Allocator] = &[
    &crate::jemalloc::Jemalloc,
    &crate::tcmalloc::Tcmalloc,
    &crate::mimalloc::Mimalloc,
    &crate::musl::Musl,
    &crate::glibc::Glibc,
];

/// The allocator that reports call `name`.
pub(crate) fn by_name(name: &str) -> Option<&'static dyn Allocator> {
    ALLOCATORS.iter().copied().find(|allocator| allocator.name() == name)
}
