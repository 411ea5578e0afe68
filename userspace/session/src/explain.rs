//! A recording of one moment, for which nothing is hooked.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use memsampler_census::Census;
use memsampler_process::{Process, now};
use memsampler_unwind::{Format, Image, RawStack, Unwinder};

use crate::collector::Batch;
use crate::finalizer::{FinalizerWatch, Look};
use crate::pipeline::Pipeline;
use crate::{Hold, HoldGuard, RUNDOWN_WAIT, RundownPolicy, Sink};

/// Between the looks at a finalizer thread that is not idle.
const LOOK_PAUSE: Duration = Duration::from_millis(150);
/// For the runtime's version and settings, which are not worth a long wait.
const RUNTIME_WAIT: Duration = Duration::from_millis(400);

/// Measures `process` now. Its runtime is asked for names only if its finalizer thread seems stuck, and `rundown` allows.
pub fn explain(
    process: &Arc<Process>,
    rundown: RundownPolicy,
    hold: Arc<Hold>,
    is_interrupted: impl Fn() -> bool,
    sink: &mut impl Sink,
) -> Result<()> {
    let before = process.address_space();
    let mut pipeline = Pipeline::of_this_moment(process)?;
    // First, so that it measures the process before the runtime has done anything for us.
    let reading = Census::new(process.clone()).take();
    let reading = reading.with_context(|| format!("cannot read the memory map of process {}", process.pid()))?;
    anyhow::ensure!(!before.is_gone(), "the process has just exited or started another program; try again");
    pipeline.start_from(Some(reading), sink);

    let (looks, images) = look_at_finalizer(process);
    let names = looks.len() > 1 && rundown != RundownPolicy::Off;
    let hold = HoldGuard(hold);
    let wanted = memsampler_runtimes::Options { rundown, names, collections: true, ..Default::default() };
    hold.0.start_watcher(process, wanted);
    hold.0.wait_for_runtime(
        if names { RUNDOWN_WAIT } else { RUNTIME_WAIT },
        &mut pipeline,
        || is_interrupted() || process.has_exited(),
        sink,
    );
    hold.0.finish_watcher();
    pipeline.add_runtime_facts(hold.0.watcher(|watcher| watcher.drain()), sink);
    pipeline.add_batch(Batch { images, looks, ..Batch::default() });
    pipeline.finish(now(), None, sink);
    Ok(())
}

/// Several looks if the thread is in managed code at each of them.
fn look_at_finalizer(process: &Arc<Process>) -> (Vec<Look>, Vec<Arc<Image>>) {
    let mut watch = FinalizerWatch::new(process.clone(), 0);
    let mut unwinder = Unwinder::new(process.clone(), memsampler_shim::is_shim);
    let mut looks = Vec::new();
    let mut images = Vec::new();
    let mut reader = None;
    while looks.len() < 3 {
        if !looks.is_empty() {
            std::thread::sleep(LOOK_PAUSE);
        }
        let look = watch.look(&mut unwinder, &mut reader);
        images.extend(unwinder.take_new_images());
        match look.filter(|look| is_managed(&look.stack, &images)) {
            Some(look) => looks.push(look),
            None => return (Vec::new(), images),
        }
    }
    (looks, images)
}

fn is_managed(stack: &RawStack, images: &[Arc<Image>]) -> bool {
    stack
        .frames
        .iter()
        .any(|frame| frame.image.is_none_or(|number| images[number as usize].format == Format::Precompiled))
}
