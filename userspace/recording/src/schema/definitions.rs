//! What other chunks refer to by number.

use memsampler_facts::FrameKind;
use prost::Message;

use super::label::Label;

/// Additions to the tables, which all processes share.
#[derive(Clone, PartialEq, Message)]
pub struct Definitions {
    /// The next modules.
    #[prost(message, repeated, tag = "1")]
    pub modules: Vec<Module>,
    /// The next frames.
    #[prost(message, repeated, tag = "2")]
    pub frames: Vec<Frame>,
    /// The next stacks, each as the number of an earlier stack that it extends by one frame.
    #[prost(uint32, repeated, tag = "3")]
    pub stack_callers: Vec<u32>,
    /// The leaf frame that each of those stacks adds, in the order of `stack_callers`.
    #[prost(uint32, repeated, tag = "4")]
    pub stack_frames: Vec<u32>,
    /// The next sets of sample labels.
    #[prost(message, repeated, tag = "5")]
    pub label_sets: Vec<LabelSet>,
    /// Earlier frames that have got their name since.
    #[prost(message, repeated, tag = "6")]
    pub renamed: Vec<Renamed>,
}

/// A file of code, as one process mapped it.
#[derive(Clone, PartialEq, Message)]
pub struct Module {
    /// Its path in the process's root.
    #[prost(string, tag = "1")]
    pub path: String,
    /// Its GNU build id, or nothing.
    #[prost(bytes = "vec", tag = "2")]
    pub build_id: Vec<u8>,
    /// The mapping's first address.
    #[prost(uint64, tag = "3")]
    pub start: u64,
    /// One past its last.
    #[prost(uint64, tag = "4")]
    pub end: u64,
    /// The file offset of `start`.
    #[prost(uint64, tag = "5")]
    pub offset: u64,
    /// The address of `start` in an ELF file's own headers, which a debug-only file cannot work out from `offset`.
    #[prost(uint64, optional, tag = "6")]
    pub address: Option<u64>,
}

/// One place in the code. Each inlined call is a frame of its own.
#[derive(Clone, PartialEq, Message)]
pub struct Frame {
    /// Whose code it is.
    #[prost(enumeration = "FrameKind", tag = "1")]
    pub kind: i32,
    /// The function or method, or nothing if it is not known.
    #[prost(string, tag = "2")]
    pub name: String,
    /// The module that holds it.
    #[prost(uint32, tag = "3")]
    pub module: u32,
    /// Its offset in the module's file, or its address if it has no module.
    #[prost(uint64, tag = "4")]
    pub offset: u64,
    /// The source file, or nothing.
    #[prost(string, tag = "5")]
    pub file: String,
    /// The line in it, or 0.
    #[prost(uint32, tag = "6")]
    pub line: u32,
    /// Whether it was inlined into its caller.
    #[prost(bool, tag = "7")]
    pub inlined: bool,
}

/// A new description of an earlier frame.
#[derive(Clone, PartialEq, Message)]
pub struct Renamed {
    /// The frame.
    #[prost(uint32, tag = "1")]
    pub id: u32,
    /// What replaces it.
    #[prost(message, optional, tag = "2")]
    pub frame: Option<Frame>,
}

/// The labels of a sample, which never mix with infrastructure labels.
#[derive(Clone, PartialEq, Eq, Hash, Message)]
pub struct LabelSet {
    /// The labels, in their original order.
    #[prost(message, repeated, tag = "1")]
    pub labels: Vec<Label>,
}
