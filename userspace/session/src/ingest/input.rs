//! The one form that everything has on its way from its source to the recording.

use std::sync::Arc;

use memsampler_capture::{Losses, Notice};
use memsampler_census::Reading;
use memsampler_facts::Change;
use memsampler_facts::runtime::RuntimeFact;
use memsampler_unwind::{Image, RawStack};

use super::finalizer::FinalizerSample;

/// One thing that has been learnt about a process.
pub(crate) enum Input {
    /// Its memory changed.
    Change {
        time: u64,
        change: Change,
        caller: Option<UnwoundCaller>,
    },
    /// These files hold code. Frames refer to them by their order.
    Images(Vec<Arc<Image>>),
    /// A file that may hold an allocator was mapped, perhaps not for the first time.
    LibraryMapped,
    Runtime(RuntimeFact),
    /// The stack of a thread, as the process numbers it, just before the runtime took it for an event.
    StackWalk {
        time: u64,
        own_tid: u32,
        stack: Option<Arc<RawStack>>,
    },
    Finalizer(FinalizerSample),
    Census(Box<Reading>),
    Notice(Notice),
    /// The kernel side's counts so far.
    Losses(Losses),
}

impl Input {
    pub(crate) fn change(&self) -> Option<&Change> {
        match self {
            Self::Change { change, .. } => Some(change),
            _ => None,
        }
    }
}

/// The thread and the call behind a change, once its stack has been unwound.
pub(crate) struct UnwoundCaller {
    pub(crate) tid: u32,
    /// The thread's id as the process itself sees it.
    pub(crate) own_tid: u32,
    /// Padded with zeros.
    pub(crate) comm: [u8; 16],
    pub(crate) function: &'static str,
    pub(crate) bytes: u64,
    pub(crate) stack: Option<Arc<RawStack>>,
    pub(crate) kernel_frames: Vec<u64>,
}

impl UnwoundCaller {
    pub(crate) fn thread_name(&self) -> String {
        String::from_utf8_lossy(self.comm.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned()
    }
}
