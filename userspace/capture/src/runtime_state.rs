//! The recipes by which the programs find a runtime's frames, and the records that they make with them.

use bytemuck::Zeroable;
use libbpf_rs::{MapCore, MapFlags};
use memsampler_facts::frame_recipe::{CodeIdentity, FrameRecipe, Innermost};
use memsampler_facts::{ScriptFrame, ScriptFrames, SecondStack, StackCopy};

use crate::capture::Capture;
use crate::wire::{self, Call, RuntimeState, frame_method, kind};

/// A thread can be preempted between its two records, so more than one for each processor may be waiting.
const MAX_WAITING: usize = 256;

impl Capture {
    /// Says where the runtime of this process keeps its frames, or that it has none.
    pub fn set_frame_recipe(&self, pid: u32, recipe: Option<FrameRecipe>) {
        let recipes = &self.programs.skeleton.maps.frame_recipes;
        let key = pid.to_ne_bytes();
        // The table has room for every process that can be followed, and a missing entry need not be deleted.
        let _ = match recipe {
            Some(recipe) => recipes.update(&key, bytemuck::bytes_of(&encode(recipe)), MapFlags::ANY),
            None => recipes.delete(&key),
        };
    }
}

fn encode(recipe: FrameRecipe) -> wire::FrameRecipe {
    let with_identity = |identity: CodeIdentity| wire::FrameRecipe {
        identity_fields: identity.fields,
        identity_pointer: identity.pointer,
        identity_behind_pointer: identity.behind_pointer,
        ..Zeroable::zeroed()
    };
    match recipe {
        FrameRecipe::InList(threads, frames, identity) => wire::FrameRecipe {
            method: frame_method::IN_LIST,
            interpreters: threads.interpreters,
            next_interpreter: threads.next_interpreter,
            first_thread: threads.first_thread,
            next_thread: threads.next_thread,
            thread_id: threads.thread_id,
            frame_holder: threads.frame_holder.unwrap_or(wire::NO_FIELD),
            innermost: match threads.innermost {
                Innermost::InThread(offset) => offset,
                Innermost::InHolder(offset) => offset | wire::IN_HOLDER,
            },
            previous: frames.previous,
            code: frames.code,
            position: frames.position,
            mark: frames.mark,
            least_mark: frames.least_mark.into(),
            ..with_identity(identity)
        },
        FrameRecipe::OnStack { code, identity } => {
            wire::FrameRecipe { method: frame_method::ON_STACK, code, ..with_identity(identity) }
        }
        FrameRecipe::OnSecondStack(tasks) => wire::FrameRecipe {
            method: frame_method::ON_SECOND_STACK,
            current_task: tasks.current_task,
            worker: tasks.worker,
            saved_sp: tasks.saved_sp,
            running_task: tasks.running_task,
            ..Zeroable::zeroed()
        },
    }
}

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
