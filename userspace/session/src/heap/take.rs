//! A recording of one moment that holds the ledger and a snapshot.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use memsampler_census::Census;
use memsampler_facts::runtime::RuntimeFact;
use memsampler_process::{Process, now};
use memsampler_runtimes::heap::{Control, Remote, Snapshot};

use super::plan::Plan;
use super::worker::summary;
use crate::pipeline::Pipeline;
use crate::{Hold, Sink};

/// A heap of this size may pause its process for a second or more, so the user gets a moment to back out.
const LARGE_HEAP: u64 = 256 << 20;
const NOTICE: Duration = Duration::from_secs(2);
const TICK: Duration = Duration::from_millis(10);

/// How to take a snapshot.
#[derive(Debug, Clone, Copy, Default)]
pub struct Request {
    /// The most that the runtime may buffer. By default it follows the heap's size.
    pub buffer: Option<u64>,
    /// Whether to go ahead even if the target may not have the memory for that.
    pub force: bool,
}

/// Takes a snapshot of `process` now. `sink` gets no chunk unless there is one.
pub fn take(
    process: &Arc<Process>,
    request: Request,
    hold: &Hold,
    is_interrupted: impl Fn() -> bool,
    sink: &mut impl Sink,
) -> Result<()> {
    let mut pipeline = Pipeline::of_this_moment(process)?;
    let mut attempt = || {
        let remote = Remote::connect(process.clone(), hold.heap.clone())?;
        // First, so that the ledger shows the process as the user found it.
        let reading = Census::new(process.clone()).take().context("cannot read its memory map")?;
        let plan = Plan::new(process, &reading.ledger(|_| Vec::new()), request.buffer);
        if !request.force {
            plan.check("raise the limit, risk an incomplete snapshot with a smaller --buffer, or add --force")?;
        }
        sink.message(&plan.notice(remote.forced_collections()));
        if plan.heap >= LARGE_HEAP && !request.force {
            sink.message(&format!("starting in {} s; press Ctrl-C to leave the process alone", NOTICE.as_secs()));
            let start = Instant::now();
            while start.elapsed() < NOTICE && !is_interrupted() && !process.wait_for_exit(TICK) {}
        }
        ensure!(!is_interrupted(), "interrupted before it began, so the process was left alone");
        let snapshot =
            supervise(process, &hold.heap, &is_interrupted, sink, || Ok(remote.snapshot(plan.buffer, plan.own_room)?))?;
        Ok((remote.name(), reading, snapshot))
    };
    let (runtime, reading, snapshot) =
        attempt().with_context(|| format!("no snapshot of process {}", process.pid()))?;
    sink.message(&summary(&snapshot));
    pipeline.add_runtime_facts(vec![RuntimeFact::Identified(runtime)], sink);
    pipeline.start_from(Some(reading), sink);
    pipeline.journal.add_snapshot(&snapshot, sink);
    pipeline.finish(now(), None, sink);
    Ok(())
}

/// Ctrl-C cannot call a collection off, and leaving early would force another. So it ends only a wait that is in vain.
fn supervise(
    process: &Process,
    control: &Control,
    is_interrupted: impl Fn() -> bool,
    sink: &mut impl Sink,
    work: impl FnOnce() -> Result<Snapshot> + Send,
) -> Result<Snapshot> {
    std::thread::scope(|scope| {
        let worker = std::thread::Builder::new().name("heap".into()).spawn_scoped(scope, work);
        let worker = worker.context("cannot start a thread; raise `ulimit -u`")?;
        let mut has_answered = false;
        while !worker.is_finished() {
            if is_interrupted() && process.status().is_ok_and(|status| status.stopped) {
                control.cancel();
            } else if is_interrupted() && !std::mem::replace(&mut has_answered, true) {
                sink.message(
                    "finishing, since the GC cannot be called off; press Ctrl-C again to leave without the snapshot",
                );
            }
            std::thread::sleep(TICK);
        }
        worker.join().map_err(|_| anyhow!("memsampler failed; please report this"))?
    })
}
