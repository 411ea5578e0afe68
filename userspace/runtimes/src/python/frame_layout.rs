//! Where each release keeps its threads, their frames and the frames' code.

use std::ops::RangeInclusive;

use memsampler_facts::frame_recipe::{FrameList, Innermost};

/// The numbers after `3.` of the releases whose frames are named.
pub(super) const KNOWN_RELEASES: RangeInclusive<u8> = 9..=14;

/// The offsets in a code object count from its body, which follows the header of every object.
#[derive(Clone, Copy)]
pub(super) struct FrameLayout {
    /// In a thread's state: the pointer to the innermost `_PyCFrame`. In that: the pointer to the one before.
    pub holder: Option<(u16, u16)>,
    pub innermost: Innermost,
    pub frame: FrameList,
    /// Whether each call from C has a frame without code, which lies on the native stack.
    pub has_entry_frames: bool,
    /// The offset of the locals, and that of their number in the code. Before 3.11 a frame is an object like any other.
    pub locals: Option<(u64, u64)>,
    pub code: CodeLayout,
}

#[derive(Clone, Copy)]
pub(super) struct CodeLayout {
    pub first_line: u16,
    pub file: u16,
    pub name: u16,
    /// Before 3.11 a function's name lacks its class.
    pub qualified_name: u16,
    pub line_table: u16,
    /// From 3.11 on the instructions end the object, and a frame's position is a pointer to them.
    pub instructions: Option<u16>,
}

const PYTHON_3_9: FrameLayout = FrameLayout {
    holder: None,
    innermost: Innermost::InThread(24),
    frame: FrameList { previous: 24, code: 32, position: 104, mark: 0, least_mark: 0 },
    has_entry_frames: false,
    locals: None,
    code: CodeLayout { first_line: 24, file: 88, name: 96, qualified_name: 96, line_table: 104, instructions: None },
};

const PYTHON_3_10: FrameLayout =
    FrameLayout { holder: Some((48, 8)), frame: FrameList { position: 96, ..PYTHON_3_9.frame }, ..PYTHON_3_9 };

const PYTHON_3_11: FrameLayout = FrameLayout {
    holder: Some((56, 16)),
    innermost: Innermost::InHolder(8),
    frame: FrameList { previous: 48, code: 32, position: 56, mark: 68, least_mark: 1 },
    has_entry_frames: false,
    locals: Some((72, 60)),
    code: CodeLayout {
        first_line: 56,
        file: 96,
        name: 104,
        qualified_name: 112,
        line_table: 120,
        instructions: Some(168),
    },
};

const PYTHON_3_12: FrameLayout = FrameLayout {
    holder: Some((56, 8)),
    innermost: Innermost::InHolder(0),
    // The mark is the frame's owner.
    frame: FrameList { previous: 8, code: 0, position: 56, mark: 70, least_mark: 3 },
    has_entry_frames: true,
    locals: Some((72, 56)),
    code: CodeLayout { first_line: 52, instructions: Some(176), ..PYTHON_3_11.code },
};

const PYTHON_3_13: FrameLayout = FrameLayout {
    holder: None,
    innermost: Innermost::InThread(72),
    code: CodeLayout { instructions: Some(184), ..PYTHON_3_12.code },
    ..PYTHON_3_12
};

const PYTHON_3_14: FrameLayout = FrameLayout {
    frame: FrameList { mark: 74, ..PYTHON_3_13.frame },
    locals: Some((80, 56)),
    code: CodeLayout { instructions: Some(192), ..PYTHON_3_13.code },
    ..PYTHON_3_13
};

/// Each thread has its own copy of the instructions. A frame has that copy's number, and the code a list of the copies.
const FREE_THREADED_3_14: FrameLayout = FrameLayout {
    frame: FrameList { mark: 78, ..PYTHON_3_14.frame },
    code: CodeLayout { instructions: Some(200), ..PYTHON_3_14.code },
    ..PYTHON_3_14
};

impl FrameLayout {
    pub fn of(minor: u8, is_free_threaded: bool) -> Option<Self> {
        Some(match minor {
            ..=9 => PYTHON_3_9,
            10 => PYTHON_3_10,
            11 => PYTHON_3_11,
            12 => PYTHON_3_12,
            13 => PYTHON_3_13,
            14 if is_free_threaded => FREE_THREADED_3_14,
            14 => PYTHON_3_14,
            _ => return None,
        })
    }

    /// The offsets of the pointers that lead from a thread's state to its innermost frame.
    pub fn path_to_innermost(&self) -> impl Iterator<Item = u64> {
        let (holder, last) = match self.innermost {
            Innermost::InThread(offset) => (None, offset),
            Innermost::InHolder(offset) => (self.holder.map(|(pointer, _)| pointer), offset),
        };
        holder.into_iter().chain([last]).map(u64::from)
    }
}
