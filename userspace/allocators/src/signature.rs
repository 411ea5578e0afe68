//! How an allocator function takes its arguments, and how its result can be seen.

/// How an allocator function takes its arguments.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Signature {
    /// `f(size)`, which calls no other entry point.
    Malloc,
    /// `f(count, size)`, which calls no other entry point.
    Calloc,
    /// `f(block, size)`.
    Realloc,
    /// `f(alignment, size)`.
    Aligned,
    /// `f(&block, alignment, size)`, which returns 0 on success.
    PosixMemalign,
    /// `f(size)`, which may call another entry point.
    Paged,
    /// `f(block)`.
    Free,
    /// `f(block, size, weight, function)`: the shim has chosen a sample.
    ShimSample,
    /// `f(block)`: a block that the shim reported as freed lives on, because its realloc failed.
    ShimKept,
    /// Any other.
    Other(Shape),
}

impl Signature {
    /// Whether the call's result must be seen too, by a return probe.
    pub fn has_result(self) -> bool {
        self.shape().acquires() && !self.shape().may_throw
    }

    /// The same, spelled out.
    pub const fn shape(self) -> Shape {
        match self {
            Self::Malloc => Shape::allocate(1).leaf(),
            Self::Calloc => Shape::allocate(2).times(1).leaf(),
            Self::Realloc => Shape::resize(1, 2),
            Self::Aligned => Shape::allocate(2),
            Self::PosixMemalign => Shape { size: 3, ..Shape::of(Kind::Store, 1) },
            Self::Paged => Shape::allocate(1),
            Self::Free => Shape::free(1),
            Self::ShimSample => Shape::of(Kind::ShimSample, 1),
            Self::ShimKept => Shape::of(Kind::ShimKept, 1),
            Self::Other(shape) => shape,
        }
    }
}

/// What happens at a probe. `enum site_kind` in `ebpf/allocator_sites.h` mirrors this.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// The function returns a new block.
    Allocate,
    /// It stores a new block through its `block` argument, and returns 0.
    Store,
    /// It returns a new block in place of `block`.
    Resize,
    /// It releases `block`.
    Free,
    /// As [`Signature::ShimSample`].
    ShimSample,
    /// As [`Signature::ShimKept`].
    ShimKept,
    /// The last instruction of a function that may throw. The result is in `block`, or else where results go.
    Exit,
    /// The function returns a new block that holds a string, and has that string's size.
    Duplicate,
}

/// A function's arguments, by position from 1. 0 stands for one that it does not have.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Shape {
    /// What it does.
    pub kind: Kind,
    /// The block's address.
    pub block: u8,
    /// The size.
    pub size: u8,
    /// What the size is multiplied by.
    pub count: u8,
    /// The size, where no argument gives it.
    pub fixed_size: u32,
    /// Whether it calls no other entry point, so that only a sampled call needs following.
    pub is_leaf: bool,
    /// Whether an exception may pass through it. A return probe would then end the program.
    pub may_throw: bool,
}

impl Shape {
    /// The arguments that are in registers on every processor.
    pub const MAX_ARGUMENTS: u8 = 6;
    /// A probe's cookie has this many bits for [`Self::fixed_size`].
    pub const FIXED_SIZE_BITS: u32 = 24;

    pub(crate) const fn of(kind: Kind, block: u8) -> Self {
        Self { kind, block, size: 0, count: 0, fixed_size: 0, is_leaf: false, may_throw: false }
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

    pub(crate) const fn throwing(self) -> Self {
        Self { may_throw: true, ..self }
    }

    /// Whether a call hands out a block.
    pub fn acquires(self) -> bool {
        matches!(self.kind, Kind::Allocate | Kind::Store | Kind::Resize | Kind::Duplicate)
    }

    /// Whether a call takes a block back.
    pub fn releases(self) -> bool {
        matches!(self.kind, Kind::Free | Kind::Resize)
    }
}
