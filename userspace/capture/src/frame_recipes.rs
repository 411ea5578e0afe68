//! The recipes by which the programs find a runtime's frames.

use bytemuck::Zeroable;
use libbpf_rs::{MapCore, MapFlags};
use memsampler_facts::frame_recipe::{CodeIdentity, FrameRecipe, Innermost};

use crate::capture::Capture;
use crate::wire::{self, frame_method};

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
