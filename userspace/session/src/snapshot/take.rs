//! A recording of one moment that holds the ledger and a snapshot.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use memsampler_census::Census;
use memsampler_facts::runtime::RuntimeFact;
use memsampler_process::{Process, now};
use memsampler_runtimes::heap::{self, Control, Snapshot};

use super::moment;
use super::plan::Plan;
use super::worker::summary;
use crate::attach::attachment::Attachments;
use crate::ingest::input::Input;
use crate::sink::Sink;

/// A heap of this size may pause its process for a second or more, so the user gets a moment to back out.
const LARGE_HEAP: u64 = 256 << 20;
const NOTICE: Duration = Duration::from_secs(2);
const TICK: Duration = Duration::from_millis(10);

/// How to take a snapshot.
#[derive(Debug, Clone, Copy, Default)]
pub struct HeapOptions {
    /// The most that the runtime may buffer. By default it follows the heap's size.
    pub buffer: Option<u64>,
    /// Whether to go ahead even if the target may not have the memory for that.
    pub force: bool,
}

/// Takes a snapshot of `process` now. If that fails, no chunk is written to `sink`.
pub fn take_heap_snapshot(
    process: &Arc<Process>,
    options: HeapOptions,
    attachments: &Attachments,
    is_interrupted: impl Fn() -> bool,
    sink: &mut impl Sink,
) -> Result<()> {
    let mut pipeline = moment::begin(process)?;
    let attachment = attachments.add(process.clone());
    let mut attempt = || {
        let reader = heap::open(process, &attachment.snapshots)?;
        // The census comes before the snapshot, so that the ledger shows the process as the user found it.
        let reading = Census::new(process.clone()).take().context("cannot read its memory map")?;
        let plan = Plan::new(process, &reading.ledger(|_| Vec::new()), options.buffer);
        if !options.force {
            plan.check("raise the limit, risk an incomplete snapshot with a smaller --buffer, or add --force")?;
        }
        sink.message(&plan.notice(reader.forced_collections()));
        if plan.heap >= LARGE_HEAP && !options.force {
            sink.message(&format!("starting in {} s; press Ctrl-C to leave the process alone", NOTICE.as_secs()));
            let start = Instant::now();
            while start.elapsed() < NOTICE && !is_interrupted() && !process.wait_for_exit(TICK) {}
        }
        ensure!(!is_interrupted(), "interrupted before it began, so the process was left alone");
        let snapshot = supervise(process, &attachment.snapshots, &is_interrupted, sink, || {
            Ok(reader.snapshot(plan.buffer, plan.graph_limit)?)
        })?;
        Ok((reader.name(), reading, snapshot))
    };
    let (runtime, reading, snapshot) =
        attempt().with_context(|| format!("no snapshot of process {}", process.pid()))?;
    sink.message(&summary(&snapshot));
    pipeline.add(Input::Runtime(RuntimeFact::Identified(runtime)), sink);
    pipeline.start_from(Some(reading), sink);
    pipeline.builder.add_snapshot(&snapshot, sink);
    pipeline.finish(now(), None, sink);
    Ok(())
}

/// Runs `work` on a thread, and handles Ctrl-C meanwhile. A collection cannot be cancelled, and leaving early would
/// force another. So Ctrl-C ends the wait only if the process is stopped.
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
