//! The names that any replacement for the C and C++ libraries' allocator defines.

use super::signature::{EntryPoint, Signature, entry};

/// Even the `nothrow` forms call the program's `new_handler`, and not every allocator catches what that throws.
pub(crate) const NEW: Signature = Signature::allocate(1).throwing();

/// The C functions. None is marked as a leaf, since an unknown allocator's may call each other.
pub(crate) const C: &[EntryPoint] = &[
    entry("malloc", Signature::allocate(1)),
    entry("calloc", Signature::allocate(2).times(1)),
    entry("realloc", Signature::resize(1, 2)),
    entry("aligned_alloc", Signature::allocate(2)),
    entry("memalign", Signature::allocate(2)),
    entry("posix_memalign", Signature::POSIX_MEMALIGN),
    entry("valloc", Signature::allocate(1)),
    entry("pvalloc", Signature::allocate(1)),
    entry("free", Signature::FREE),
    entry("cfree", Signature::FREE),
    entry("free_sized", Signature::FREE),
    entry("free_aligned_sized", Signature::FREE),
    entry("sdallocx", Signature::FREE),
];

/// Every form of `operator new` and `operator delete`.
pub(crate) const CPP: &[EntryPoint] = &[
    entry("_Znwm", NEW),
    entry("_Znam", NEW),
    entry("_ZnwmRKSt9nothrow_t", NEW),
    entry("_ZnamRKSt9nothrow_t", NEW),
    entry("_ZnwmSt11align_val_t", NEW),
    entry("_ZnamSt11align_val_t", NEW),
    entry("_ZnwmSt11align_val_tRKSt9nothrow_t", NEW),
    entry("_ZnamSt11align_val_tRKSt9nothrow_t", NEW),
    entry("_ZdlPv", Signature::FREE),
    entry("_ZdaPv", Signature::FREE),
    entry("_ZdlPvm", Signature::FREE),
    entry("_ZdaPvm", Signature::FREE),
    entry("_ZdlPvRKSt9nothrow_t", Signature::FREE),
    entry("_ZdaPvRKSt9nothrow_t", Signature::FREE),
    entry("_ZdlPvSt11align_val_t", Signature::FREE),
    entry("_ZdaPvSt11align_val_t", Signature::FREE),
    entry("_ZdlPvmSt11align_val_t", Signature::FREE),
    entry("_ZdaPvmSt11align_val_t", Signature::FREE),
    entry("_ZdlPvSt11align_val_tRKSt9nothrow_t", Signature::FREE),
    entry("_ZdaPvSt11align_val_tRKSt9nothrow_t", Signature::FREE),
];

/// The name in a stack of a symbol of these lists. The forms of `new` share their code, and so their name.
pub(crate) fn readable(symbol: &'static str) -> &'static str {
    match symbol.as_bytes() {
        [b'_', b'Z', b'n', ..] => "operator new",
        [b'_', b'Z', b'd', ..] => "operator delete",
        _ => symbol,
    }
}

/// The signature of the standard C function with this name.
pub(crate) fn signature_of(symbol: &str) -> Option<Signature> {
    C.iter().find(|known| known.name == symbol).map(|known| known.signature)
}
