//! `memsampler explain`: the ledger now, what the heaps hold, and the finalizer thread's stack if that seems stuck.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use memsampler_census::Census;
use memsampler_process::{Process, Scope, now};
use memsampler_runtimes::RundownPolicy;
use memsampler_unwind::{Format, Image, RawStack};

use super::looks::look_now;
use super::moment;
use crate::attach::attachment::{Attachments, RUNDOWN_WAIT};
use crate::build::pipeline::Pipeline;
use crate::ingest::finalizer::{FinalizerSample, FinalizerSampler};
use crate::ingest::input::Input;
use crate::ingest::stack_walker::new_unwinder;
use crate::sink::Sink;

/// The time between the samples of a finalizer thread that is not idle.
const SAMPLE_PAUSE: Duration = Duration::from_millis(150);
/// How long to wait for the runtime's version and settings, which are not worth a long wait.
const RUNTIME_WAIT: Duration = Duration::from_millis(400);

/// How much to find out.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    /// The ledger.
    Ledger,
    /// The contents of the heaps too.
    Contents,
    /// Those, and the runtimes' objects as the metric `gc-live`.
    LiveObjects,
}

/// How to measure a process.
#[derive(Debug, Clone, Copy)]
pub struct ExplainOptions {
    /// How much to find out.
    pub depth: Depth,
    /// Whether to ask the runtime for names.
    pub rundown: RundownPolicy,
}

/// Measures `process` now. Its runtime is asked for names only if its finalizer thread seems stuck, and `rundown`
/// allows it.
pub fn explain(
    process: &Arc<Process>,
    options: ExplainOptions,
    attachments: &Attachments,
    is_interrupted: impl Fn() -> bool,
    sink: &mut impl Sink,
) -> Result<()> {
    let pipeline = take_census(process, &Scope::Alone, sink)?;
    examine(process, pipeline, options, attachments, is_interrupted, sink);
    Ok(())
}

/// Begins the recording, with the ledger.
pub(super) fn take_census(process: &Arc<Process>, scope: &Scope, sink: &mut impl Sink) -> Result<Pipeline> {
    let before = process.address_space();
    let mut pipeline = moment::begin(process)?;
    pipeline.header.cgroup = scope.cgroup_name();
    // The census comes first, so that it measures the process before the runtime has done any work for memsampler.
    let reading = Census::new(process.clone()).take();
    let reading = reading.with_context(|| format!("cannot read the memory map of process {}", process.pid()))?;
    anyhow::ensure!(!before.is_gone(), "the process has just exited or started another program; try again");
    pipeline.start_from(Some(reading), sink);
    Ok(pipeline)
}

/// Adds what the heaps hold and what the runtime says, and ends the recording.
pub(super) fn examine(
    process: &Arc<Process>,
    mut pipeline: Pipeline,
    ExplainOptions { depth, rundown }: ExplainOptions,
    attachments: &Attachments,
    is_interrupted: impl Fn() -> bool,
    sink: &mut impl Sink,
) {
    let look = (depth != Depth::Ledger).then(|| look_now(process, &is_interrupted, sink));

    let (samples, images) = sample_finalizer(process);
    let names = samples.len() > 1 && rundown != RundownPolicy::Off;
    let attachment = attachments.add(process.clone());
    let mut read_runtime = |pipeline: &mut Pipeline| {
        attachment.take_runtime_facts().into_iter().for_each(|fact| pipeline.add(Input::Runtime(fact), sink));
    };
    attachment.start_watcher(memsampler_runtimes::Options { rundown, names, collections: true, ..Default::default() });
    attachment.wait_for_runtime(if names { RUNDOWN_WAIT } else { RUNTIME_WAIT }, || {
        read_runtime(&mut pipeline);
        !is_interrupted()
    });
    attachment.finish_watcher();
    read_runtime(&mut pipeline);
    pipeline.add(Input::Images(images), sink);
    samples.into_iter().for_each(|sample| pipeline.add(Input::Finalizer(sample), sink));
    if let Some(Ok(look)) = look.as_ref().filter(|_| depth == Depth::LiveObjects) {
        pipeline.builder.add_live_objects(&look.contents, sink);
    }
    look.into_iter().for_each(|look| pipeline.builder.add_look(look, sink));
    pipeline.finish(now(), None, sink);
}

/// Gives several samples if the thread is in managed code at each of them, and otherwise none.
fn sample_finalizer(process: &Arc<Process>) -> (Vec<FinalizerSample>, Vec<Arc<Image>>) {
    let mut sampler = FinalizerSampler::new(process.clone(), 0);
    let mut unwinder = new_unwinder(process.clone());
    let mut samples = Vec::new();
    let mut images = Vec::new();
    let mut reader = None;
    while samples.len() < 3 {
        if !samples.is_empty() {
            std::thread::sleep(SAMPLE_PAUSE);
        }
        let sample = sampler.sample(&mut unwinder, &mut reader);
        images.extend(unwinder.take_new_images());
        match sample.filter(|sample| is_managed(&sample.stack, &images)) {
            Some(sample) => samples.push(sample),
            None => return (Vec::new(), images),
        }
    }
    (samples, images)
}

fn is_managed(stack: &RawStack, images: &[Arc<Image>]) -> bool {
    stack
        .frames
        .iter()
        .any(|frame| frame.image.is_none_or(|number| images[number as usize].format == Format::Precompiled))
}
