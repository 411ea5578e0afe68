//! Code that a runtime has compiled.

use std::sync::Arc;

use crate::addr_range::AddrRange;

/// A body of compiled code.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Code {
    /// When it was loaded, or 0 if that was at some unknown earlier time.
    pub time: u64,
    /// Its first address.
    pub start: u64,
    /// The size in bytes. It is unknown for a ReadyToRun method that is first used after the attach.
    pub size: Option<u32>,
    /// The name as in source code, such as `Shop.Cart.Checkout(int, string)`.
    pub name: String,
    /// Whether it is the runtime's internal code, such as a marshalling stub.
    pub is_stub: bool,
    /// Whether the program emitted it at run time.
    pub is_dynamic: bool,
}

/// Where in the source each part of a body of code comes from. It follows its [`Code`], perhaps much later.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CodeLines {
    /// The `time` of its code, since the address may have been reused.
    pub time: u64,
    /// The `start` of its code.
    pub start: u64,
    /// The parts, in order of offset. Each extends to the start of the next.
    pub parts: Box<[CodePart]>,
}

/// A run of instructions that come from one line.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CodePart {
    /// The offset from the start of the code.
    pub offset: u32,
    /// The file and the line, if they are known.
    pub source: Option<(Arc<str>, u32)>,
}

impl CodeLines {
    /// The file and line of the instruction at `address`.
    pub fn at(&self, address: u64) -> Option<&(Arc<str>, u32)> {
        let offset = address.checked_sub(self.start)?;
        self.parts[..self.parts.partition_point(|part| u64::from(part.offset) <= offset)].last()?.source.as_ref()
    }

    /// The bytes that it holds on the heap. File names are shared, and so are not counted.
    pub fn weight(&self) -> usize {
        size_of_val(&*self.parts)
    }
}

/// An update from a file that lists code, such as a perf map. Such a file is read late, and may have no timestamps.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CodeUpdate {
    /// The earliest time at which the change can have happened.
    pub since: u64,
    /// The latest such time. Between the two, it is not known which code was at a reused address.
    pub until: u64,
    /// What happened.
    pub change: CodeChange,
}

/// One entry of a file that lists code.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum CodeChange {
    /// This code, with these lines, has replaced whatever it overlaps.
    Listed(Code, Box<[CodePart]>),
    /// The code at `from` has moved.
    Moved {
        /// Where it was.
        from: AddrRange,
        /// Where it starts now.
        to: u64,
    },
    /// What was listed here may have been replaced.
    Gone(AddrRange),
}

impl CodeChange {
    /// The memory that it holds.
    pub fn weight(&self) -> usize {
        let Self::Listed(code, parts) = self else { return 0 };
        let mut last = None;
        let files = parts.iter().filter_map(|part| Some(&part.source.as_ref()?.0));
        let unshared = files.filter(|&file| last.replace(file).is_none_or(|last| !Arc::ptr_eq(last, file)));
        code.name.len() + size_of_val(&**parts) + unshared.map(|file| file.len()).sum::<usize>()
    }
}
