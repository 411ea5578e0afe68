//! What the shim must know about an allocator whose functions it wraps.

/// How an allocator's exported functions may be wrapped.
#[derive(Debug, Clone, Copy)]
pub struct Wrapping {
    /// An exported symbol that shows a library to be this allocator.
    pub marker: &'static str,
    /// Whether its `malloc` calls no other entry point, which allows a faster wrapper.
    pub has_leaf_malloc: bool,
    /// Whether its `operator delete` accepts a block from its `malloc`, so that the wrapper of `new` may call `malloc`.
    pub deletes_malloc_blocks: bool,
    /// An exported symbol of a build that checks for such a mix after all, and ends the program.
    pub strict_build_marker: Option<&'static str>,
    /// Its own forms of `operator new`.
    pub own_new: Option<OwnNew>,
    /// An exported symbol that shows its `strdup` and `strndup` to allocate without calling `malloc`.
    pub own_strdup_marker: Option<&'static str>,
}

/// A family of functions that allocate like `operator new`.
#[derive(Debug, Clone, Copy)]
pub struct OwnNew {
    /// How their names begin.
    pub prefix: &'static str,
    /// The plain and the aligned function from which their wrappers take blocks.
    pub sources: [&'static str; 2],
}

impl Wrapping {
    /// The description of an allocator that exports `marker`, and about which nothing else is assumed.
    pub(crate) const fn of(marker: &'static str) -> Self {
        Self {
            marker,
            has_leaf_malloc: false,
            deletes_malloc_blocks: false,
            strict_build_marker: None,
            own_new: None,
            own_strdup_marker: None,
        }
    }
}
