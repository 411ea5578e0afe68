//! The records that the programs make of a runtime's frames. Each precedes the call that it belongs to.

use memsampler_facts::{ScriptFrame, ScriptFrames, SecondStack, StackCopy};

use crate::wire::{self, Call, RuntimeState, kind};

/// A thread can be preempted between its two records, so more than one for each processor may be waiting.
const MAX_WAITING: usize = 256;

/// A record that is kept until its call arrives.
pub(crate) struct KeptState {
    state: RuntimeState,
    words: Vec<u64>,
}

impl KeptState {
    pub(crate) fn add_to<'a>(&'a self, stack: StackCopy<'a>) -> StackCopy<'a> {
        let RuntimeState { header, frame_holder, task_bottom, task_top, task_sp, system_sp, .. } = self.state;
        if header.kind == kind::SECOND_STACK {
            let run = (header.address, &self.words[..]);
            let second = SecondStack { run, task_bounds: (task_bottom, task_top), task_sp, system_sp };
            return StackCopy { second, ..stack };
        }
        let frames: &[ScriptFrame] = bytemuck::try_cast_slice(&self.words).unwrap_or_default();
        let is_cut_short = frames.len() >= wire::MAX_SCRIPT_FRAMES;
        StackCopy { script: ScriptFrames { frames, is_cut_short, frame_holder }, ..stack }
    }
}

/// The records whose calls are still to come, oldest first.
#[derive(Default)]
pub(crate) struct WaitingStates(Vec<KeptState>);

impl WaitingStates {
    pub(crate) fn add(&mut self, record: &[u8]) -> Option<()> {
        let (&state, rest) = wire::split::<RuntimeState>(record)?;
        let unit = if state.header.kind == kind::SECOND_STACK { wire::STACK_PAGE } else { size_of::<ScriptFrame>() };
        let words = bytemuck::try_cast_slice(rest.get(..state.count as usize * unit)?).ok()?;
        // A thread's earlier record is of a call that did not fit in the ring.
        self.0.retain(|kept| kept.state.tid != state.tid);
        if self.0.len() >= MAX_WAITING {
            self.0.remove(0);
        }
        self.0.push(KeptState { state, words: words.to_vec() });
        Some(())
    }

    pub(crate) fn take(&mut self, call: &Call) -> Option<KeptState> {
        let is_its_own = |kept: &KeptState| (kept.state.tid, kept.state.header.time) == (call.tid, call.header.time);
        Some(self.0.remove(self.0.iter().position(is_its_own)?))
    }
}
