//! .NET, from its memory and its diagnostics socket. The manual's page on .NET says what this does to the target.

mod advice;
mod allocations;
mod application;
mod clr;
mod code;
mod collector;
mod commands;
mod connect;
mod environment;
mod events;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod gc;
mod heap;
mod identity;
mod inspector;
mod ipc;
mod link;
mod locate;
mod memory_plan;
#[cfg(test)]
mod mock;
mod names;
pub mod nettrace;
mod order;
mod own_frames;
mod patchpoint;
mod poller;
mod profiler;
mod providers;
mod regions;
mod replay;
mod rundown;
mod session;
mod settings;
mod stack_walks;
mod startup;
#[cfg(test)]
mod tests;

use crate::api::control::Control;
use crate::api::descriptor::Runtime;
use crate::api::detection::{Detection, Identity};
use crate::api::frames::Frames;
use crate::api::heap::Heap;
use crate::api::names::{Label, Names};
use environment::Knobs;

/// A program that was compiled ahead of time as a whole, and has no JIT.
const NATIVE_AOT: &str = ".NET NativeAOT";

pub(crate) static RUNTIME: Runtime = Runtime {
    detection: Detection {
        label: Some("dotnet"),
        // A single-file host has the runtime linked in, so it maps only the JIT's file.
        label_files: &[locate::LIBRARY, locate::JIT_FILE],
        libraries: &[locate::LIBRARY],
        identify: |binary, _| binary.section("__managedcode", 0).map(|_| Identity::new(NATIVE_AOT, None)),
        application: application::path,
        matches_name: application::matches_name,
        finalizer_thread: Some(locate::FINALIZER_THREAD),
        diagnostics_thread: Some(locate::DIAGNOSTICS_THREAD),
        ..Detection::NONE
    },
    frames: Frames { is_osr_call: patchpoint::is_patchpoint, stack_walks: stack_walks::find, ..Frames::NONE },
    names: Names {
        poller: Some(|target| Box::new(poller::Dotnet::new(target))),
        parse_label: |label| names::perf_map_entry(label).map(Label::from),
        perf_map_folder: |environment| environment.knob("PerfMapJitDumpPath"),
        code_reader: code::outside::open,
        ..Names::NONE
    },
    heap: Heap {
        open: heap::open,
        inspector: Some(|| Box::<inspector::Inspector>::default()),
        search_unowned: regions::find,
        is_code_file: regions::is_jit_file,
    },
    control: Control {
        load_library: profiler::load_library,
        wait_variable: Some(startup::WAIT_VARIABLE),
        will_wait: startup::is_host,
        channel: |name| (!name.contains("AOT")).then_some("diagnostics socket"),
    },
    trace_format: Some(replay::FORMAT),
    ..Runtime::new(&[".NET"], own_frames::OWN_FRAMES, advice::ADVICE)
};
