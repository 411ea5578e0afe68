//! How an allocator function takes its arguments, and how its result can be seen.

/// A function through which programs get or return memory.
#[derive(Debug, Clone, Copy)]
pub struct EntryPoint {
    /// Its symbol, without the prefix of a particular build.
    pub name: &'static str,
    /// Its arguments.
    pub signature: Signature,
}

pub(crate) const fn entry(name: &'static str, signature: Signature) -> EntryPoint {
    EntryPoint { name, signature }
}

/// What happens at a probe. `enum site_kind` in `ebpf/allocator_sites.h` mirrors this.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// The function returns a new block.
    Allocate,
    /// The function stores a new block through its `block` argument, and returns 0.
    Store,
    /// It returns a new block in place of `block`.
    Resize,
    /// It releases `block`.
    Free,
    /// The shim has chosen a sample, and calls `f(block, size, weight, function)`.
    ShimSample,
    /// The shim calls `f(block)`, because a block that it reported as freed lives on after a failed realloc.
    ShimKept,
    /// The last instruction of a function that may throw. The result is in `block`, or else where results go.
    Exit,
    /// The function returns a new block that holds a string, and has that string's size.
    Duplicate,
}

/// A function's arguments, by position from 1. 0 stands for one that it does not have.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Signature {
    /// What it does.
    pub kind: Kind,
    /// The block's address.
    pub block: u8,
    /// The size.
    pub size: u8,
    /// What the size is multiplied by.
    pub count: u8,
    /// The size, where no argument gives it. For a slow path, the size from which every block passes it.
    pub fixed_size: u32,
    /// Whether it calls no other entry point, so that only a sampled call needs following.
    pub is_leaf: bool,
    /// Whether an exception may pass through it. A return probe would then end the program.
    pub may_throw: bool,
    /// Whether it is an inner function, which the entry points call when their caches have no block to give.
    pub is_slow_path: bool,
}

impl Signature {
    /// The arguments that are in registers on every processor.
    pub const MAX_ARGUMENTS: u8 = 6;
    /// A probe's cookie has this many bits for [`Self::fixed_size`].
    pub const FIXED_SIZE_BITS: u32 = 24;

    /// `malloc(size)`, in an allocator where it calls no other entry point.
    pub const LEAF_MALLOC: Self = Self::allocate(1).leaf();
    /// `free(block)`.
    pub const FREE: Self = Self::free(1);
    /// `posix_memalign(&block, alignment, size)`.
    pub const POSIX_MEMALIGN: Self = Self { size: 3, ..Self::of(Kind::Store, 1) };
    /// The shim's site for [`Kind::ShimSample`].
    pub const SHIM_SAMPLE: Self = Self::of(Kind::ShimSample, 1);
    /// The shim's site for [`Kind::ShimKept`].
    pub const SHIM_KEPT: Self = Self::of(Kind::ShimKept, 1);

    pub(crate) const fn of(kind: Kind, block: u8) -> Self {
        Self { kind, block, size: 0, count: 0, fixed_size: 0, is_leaf: false, may_throw: false, is_slow_path: false }
    }

    pub(crate) const fn allocate(size: u8) -> Self {
        Self { size, ..Self::of(Kind::Allocate, 0) }
    }

    pub(crate) const fn resize(block: u8, size: u8) -> Self {
        Self { size, ..Self::of(Kind::Resize, block) }
    }

    pub(crate) const fn free(block: u8) -> Self {
        Self::of(Kind::Free, block)
    }

    pub(crate) const fn times(self, count: u8) -> Self {
        Self { count, ..self }
    }

    pub(crate) const fn leaf(self) -> Self {
        Self { is_leaf: true, ..self }
    }

    pub(crate) const fn slow_path_from(self, smallest: u32) -> Self {
        Self { is_slow_path: true, is_leaf: true, fixed_size: smallest, ..self }
    }

    pub(crate) const fn throwing(self) -> Self {
        Self { may_throw: true, ..self }
    }

    /// Whether a call hands out a block.
    pub fn acquires(self) -> bool {
        matches!(self.kind, Kind::Allocate | Kind::Store | Kind::Resize | Kind::Duplicate)
    }

    /// Whether the call's result must be seen by a return probe.
    pub fn needs_return_probe(self) -> bool {
        self.acquires() && !self.may_throw
    }

    /// Whether a call takes a block back.
    pub fn releases(self) -> bool {
        matches!(self.kind, Kind::Free | Kind::Resize)
    }
}
