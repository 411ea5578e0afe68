//! The names that any replacement for the C and C++ libraries' allocator defines.

use crate::{EntryPoint, Shape, Signature, entry};

const FREE: Shape = Shape::free(1);
/// Even the `nothrow` forms call the program's `new_handler`, and not every allocator catches what that throws.
pub(crate) const NEW: Shape = Shape::allocate(1).throwing();

/// Nothing is assumed about which of them calls which.
pub(crate) const C: &[EntryPoint] = &[
    entry("malloc", Shape::allocate(1)),
    entry("calloc", Shape::allocate(2).times(1)),
    entry("realloc", Shape::resize(1, 2)),
    entry("aligned_alloc", Shape::allocate(2)),
    entry("memalign", Shape::allocate(2)),
    entry("posix_memalign", Signature::PosixMemalign.shape()),
    entry("valloc", Shape::allocate(1)),
    entry("pvalloc", Shape::allocate(1)),
    entry("free", FREE),
    entry("cfree", FREE),
    entry("free_sized", FREE),
    entry("free_aligned_sized", FREE),
    entry("sdallocx", FREE),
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
    entry("_ZdlPv", FREE),
    entry("_ZdaPv", FREE),
    entry("_ZdlPvm", FREE),
    entry("_ZdaPvm", FREE),
    entry("_ZdlPvRKSt9nothrow_t", FREE),
    entry("_ZdaPvRKSt9nothrow_t", FREE),
    entry("_ZdlPvSt11align_val_t", FREE),
    entry("_ZdaPvSt11align_val_t", FREE),
    entry("_ZdlPvmSt11align_val_t", FREE),
    entry("_ZdaPvmSt11align_val_t", FREE),
    entry("_ZdlPvSt11align_val_tRKSt9nothrow_t", FREE),
    entry("_ZdaPvSt11align_val_tRKSt9nothrow_t", FREE),
];

/// How a symbol of these lists reads in a stack. The forms of `new` share their code, and so their name.
pub(crate) fn readable(symbol: &'static str) -> &'static str {
    match symbol.as_bytes() {
        [b'_', b'Z', b'n', ..] => "operator new",
        [b'_', b'Z', b'd', ..] => "operator delete",
        _ => symbol,
    }
}

/// The shape of the function that has this name in any process.
pub(crate) fn shape_of(symbol: &str) -> Option<Shape> {
    C.iter().find(|known| known.name == symbol).map(|known| known.signature.shape())
}
