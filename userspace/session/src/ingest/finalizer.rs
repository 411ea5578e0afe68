//! Samples the stack of a runtime's finalizer thread. Events cannot tell what it is doing if it got stuck before the attach.

use std::sync::Arc;

use memsampler_capture::ThreadReader;
use memsampler_process::{Process, now};
use memsampler_runtimes::detect::finalizer_thread;
use memsampler_unwind::{RawStack, Unwinder};

const MAX_PERIODS: u64 = 60;

/// The finalizer thread at one moment.
pub(crate) struct FinalizerSample {
    pub(crate) time: u64,
    pub(crate) tid: u32,
    /// How often it has been given a processor.
    pub(crate) runs: u64,
    pub(crate) is_asleep: bool,
    pub(crate) stack: RawStack,
}

pub(crate) struct FinalizerSampler {
    process: Arc<Process>,
    period: u64,
    started: u64,
    next: u64,
    tid: Option<u32>,
    /// The last count of runs and stack. The stack holds for as long as the thread does not run.
    last: Option<(u64, RawStack)>,
}

impl FinalizerSampler {
    pub(crate) fn new(process: Arc<Process>, period: u64) -> Self {
        Self { process, period, started: now(), next: 0, tid: None, last: None }
    }

    /// Samples once in each period, and ever more rarely while the process has no such thread.
    pub(crate) fn sample_if_due(
        &mut self,
        time: u64,
        unwinder: &mut Unwinder,
        reader: &mut Option<ThreadReader>,
    ) -> Option<FinalizerSample> {
        if time < self.next {
            return None;
        }
        let sample = self.sample(unwinder, reader);
        let time_without_thread = if sample.is_some() { 0 } else { time.saturating_sub(self.started) };
        self.next = time + time_without_thread.clamp(self.period, self.period * MAX_PERIODS);
        sample
    }

    /// `reader` is loaded when it is first needed.
    pub(crate) fn sample(
        &mut self,
        unwinder: &mut Unwinder,
        reader: &mut Option<ThreadReader>,
    ) -> Option<FinalizerSample> {
        let process = &*self.process;
        self.tid = finalizer_thread(process, self.tid);
        let time = now();
        let tid = self.tid?;
        let status = process.thread_status(tid).ok()?;
        let runs = status.context_switches?;
        let is_asleep = !status.running;
        let stack = match self.last.take().filter(|(before, _)| is_asleep && *before == runs) {
            Some((_, unchanged)) => unchanged,
            None => {
                *reader = reader.take().or_else(|| ThreadReader::load().ok());
                unwinder.unwind(&reader.as_mut()?.read(process, tid)?.stack(), time)
            }
        };
        self.last = Some((runs, stack.clone()));
        Some(FinalizerSample { time, tid, runs, is_asleep, stack })
    }
}
