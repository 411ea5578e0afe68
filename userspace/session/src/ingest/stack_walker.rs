//! Turns the events of one process into inputs. Each stack is unwound in place, so its raw bytes go no further.

use std::sync::Arc;

use memsampler_capture::{Caller, Event, EventKind, ThreadReader};
use memsampler_facts::Change;
use memsampler_facts::frame_recipe::FrameRecipe;
use memsampler_process::{Mapping, Process};
use memsampler_runtimes::frames::RuntimeFrames;
use memsampler_unwind::{RawStack, Unwinder};
use rustc_hash::FxHashSet;

use super::finalizer::FinalizerSampler;
use super::input::{Input, UnwoundCaller};

/// A hot loop sends the same few stacks, and sharing them keeps the queue small.
const MAX_SHARED_STACKS: usize = 1024;

/// An unwinder that hides the shim's frames and knows every runtime's. It opens the process's code at once.
pub(crate) fn new_unwinder(process: Arc<Process>) -> Unwinder {
    Unwinder::new(process, memsampler_shim::is_shim, memsampler_runtimes::frames::is_osr_call)
}

/// Tells the kernel side where the process's runtime keeps its frames, or that it has none.
pub(crate) type SetRecipe = Box<dyn Fn(Option<FrameRecipe>) + Send>;

pub(super) struct StackWalker {
    finalizer: Option<FinalizerSampler>,
    unwinder: Unwinder,
    runtime_frames: RuntimeFrames,
    set_recipe: SetRecipe,
    shared_stacks: FxHashSet<Arc<RawStack>>,
    inputs: Vec<Input>,
}

impl StackWalker {
    /// Opens the process's code, and prepares the kernel side for its first event.
    pub(super) fn new(process: Arc<Process>, finalizer: Option<FinalizerSampler>, set_recipe: SetRecipe) -> Self {
        let mut walker = Self {
            finalizer,
            unwinder: new_unwinder(process.clone()),
            runtime_frames: RuntimeFrames::new(process),
            set_recipe,
            shared_stacks: FxHashSet::default(),
            inputs: Vec::new(),
        };
        walker.report_new_images();
        walker
    }

    pub(super) fn publish_recipe(&self) {
        (self.set_recipe)(self.runtime_frames.recipe());
    }

    pub(super) fn withdraw_recipe(&self) {
        (self.set_recipe)(None);
    }

    pub(super) fn add(&mut self, event: Event<'_>) {
        match event.kind {
            EventKind::CodeFile(mapping) => {
                self.report_if_library(&mapping);
                self.unwinder.add_code_file(mapping);
                self.report_new_images();
            }
            EventKind::StackWalk(caller) => {
                let UnwoundCaller { own_tid, stack, .. } = self.unwind(&caller, event.time);
                self.inputs.push(Input::StackWalk { time: event.time, own_tid, stack });
            }
            EventKind::Change(change, caller) => {
                let caller = caller.map(|caller| self.unwind(&caller, event.time));
                if change == Change::Executed {
                    self.report_new_names();
                    self.withdraw_recipe();
                }
                self.unwinder.apply(&change);
                self.runtime_frames.apply(&change);
                self.inputs.push(Input::Change { time: event.time, change, caller });
            }
        }
    }

    /// For when mappings of code may have gone unseen. A process without events is skipped, and so costs nothing.
    pub(super) fn recheck_code(&mut self) {
        if self.inputs.iter().any(|input| input.change().is_some()) {
            self.unwinder.recheck_code();
        }
    }

    /// Gives the inputs since the last call. `thread_reader` is loaded when it is first needed.
    pub(super) fn take_inputs(&mut self, time: u64, thread_reader: &mut Option<ThreadReader>) -> Vec<Input> {
        let finalizer = self.finalizer.as_mut();
        let sample = finalizer.and_then(|sampler| sampler.sample_if_due(time, &mut self.unwinder, thread_reader));
        self.inputs.extend(sample.map(Input::Finalizer));
        self.report_new_images();
        self.report_new_names();
        std::mem::take(&mut self.inputs)
    }

    fn report_new_names(&mut self) {
        self.inputs.extend(self.runtime_frames.take_facts().into_iter().map(Input::Runtime));
    }

    fn report_new_images(&mut self) {
        let images = self.unwinder.take_new_images();
        for image in &images {
            self.runtime_frames.add_code_file(&image.mapping);
            self.report_if_library(&image.mapping);
        }
        if !images.is_empty() {
            self.inputs.push(Input::Images(images));
            self.publish_recipe();
        }
    }

    fn report_if_library(&mut self, mapping: &Mapping) {
        if memsampler_allocators::probes::may_hold_allocator(mapping) {
            self.inputs.push(Input::LibraryMapped);
        }
    }

    fn unwind(&mut self, caller: &Caller<'_>, time: u64) -> UnwoundCaller {
        let stack = caller.stack.map(|copy| self.unwinder.unwind_with(&copy, time, &mut self.runtime_frames));
        UnwoundCaller {
            tid: caller.tid,
            own_tid: caller.own_tid,
            comm: caller.thread_name,
            function: caller.function,
            bytes: caller.bytes,
            stack: stack.map(|stack| self.share(stack)),
            kernel_frames: caller.kernel_frames.to_vec(),
        }
    }

    fn share(&mut self, stack: RawStack) -> Arc<RawStack> {
        if let Some(shared) = self.shared_stacks.get(&stack) {
            return shared.clone();
        }
        if self.shared_stacks.len() >= MAX_SHARED_STACKS {
            self.shared_stacks.clear();
        }
        let shared = Arc::new(stack);
        self.shared_stacks.insert(shared.clone());
        shared
    }
}
