//! Lets the unwinder step through Java frames, in a process that has a JVM or loads one later.

use std::sync::Arc;

use memsampler_facts::runtime::RuntimeFact;
use memsampler_facts::{Change, MILLISECOND};
use memsampler_process::{Mapping, Process, now};
use memsampler_unwind::{FrameStepper, Position, RawFrame, StepOutcome};

use crate::api::elf::Elf;
use crate::api::frames::FrameReader;
use crate::jvm::hotspot::sites::Sites;
use crate::jvm::hotspot::vm::{Error, Vm, is_libjvm};
use crate::jvm::hotspot::walk;

/// The shortest pause between tries to read a starting JVM. A JVM takes longer than this from setting up its code cache
/// to running Java code.
const SHORTEST_PAUSE: u64 = 2 * MILLISECOND;
/// The pauses between tries grow, so this many tries last for years, unless the process keeps mapping code.
const MAX_TRIES: u32 = 1000;
/// Limits the frames of a stack, since one step adds many frames where methods were inlined.
const MAX_FRAMES: usize = 8192;

enum State {
    Absent,
    /// The library was loaded, or last made room for code, at `since`.
    Starting {
        since: u64,
        next: u64,
        tries: u32,
    },
    Running(Box<Sites>),
}

/// Steps over and names the Java frames of one process.
pub struct JavaFrames {
    process: Arc<Process>,
    state: State,
}

impl JavaFrames {
    /// Gives a reader if `library` is the JVM.
    pub(crate) fn open(process: &Arc<Process>, _: &Elf, library: &Mapping) -> Option<Box<dyn FrameReader>> {
        is_libjvm(library).then_some(())?;
        let state = State::Starting { since: now(), next: 0, tries: 0 };
        let mut frames = Self { process: process.clone(), state };
        frames.try_to_start();
        Some(Box::new(frames))
    }

    fn try_to_start(&mut self) {
        let State::Starting { since, next, tries } = &mut self.state else { return };
        if now() < *next {
            return;
        }
        match Vm::find(&self.process, &self.process.maps().unwrap_or_default()) {
            Ok(vm) => self.state = State::Running(Box::new(Sites::new(vm))),
            Err(Error::NotStarted | Error::InSwap) if *tries < MAX_TRIES => {
                *next = now() + ((now() - *since) / 16).max(SHORTEST_PAUSE);
                *tries += 1;
            }
            Err(_) => self.state = State::Absent,
        }
    }
}

impl FrameReader for JavaFrames {
    fn apply(&mut self, change: &Change) {
        if let Change::Mapped { executable: true, anonymous: true, .. } = change
            && let State::Starting { since, next, .. } = &mut self.state
        {
            *since = now();
            *next = now().saturating_add(SHORTEST_PAUSE).min(*next);
        }
    }

    /// This also watches for classes being unloaded.
    fn take_facts(&mut self) -> Vec<RuntimeFact> {
        let State::Running(sites) = &mut self.state else { return Vec::new() };
        sites.check_unloads();
        std::mem::take(&mut sites.numbers.facts)
    }
}

impl FrameStepper for JavaFrames {
    fn step(
        &mut self,
        at: Position,
        stack: &dyn Fn(u64) -> Option<u64>,
        time: u64,
        frames: &mut Vec<RawFrame>,
    ) -> StepOutcome {
        if frames.is_empty() {
            self.try_to_start();
        }
        match &mut self.state {
            State::Running(_) if frames.len() >= MAX_FRAMES => StepOutcome::Truncated,
            State::Running(sites) if sites.vm.code.contains(at.ip) => {
                walk::step(sites, at, stack, time, frames).map_or(StepOutcome::Truncated, StepOutcome::Caller)
            }
            _ => StepOutcome::OtherCode,
        }
    }
}
