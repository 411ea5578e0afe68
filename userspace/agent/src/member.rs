//! One followed process: its history, and when a window is cut from it.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use memsampler_facts::{MILLISECOND, SECOND};
use memsampler_process::Process;
use memsampler_recording::schema::Label;
use memsampler_recording::window::{History, Mark};
use memsampler_recording::{Chunk, Recording};

use crate::outlets::Outlets;
use crate::settings::Settings;

/// A process whose memory has moved by less than this is quiet.
const QUIET: u64 = 64 << 10;
/// A busy process's chunks are no later than this, so a window waits as long before it takes silence for an answer.
const LAG: u64 = 2 * SECOND;

fn nanoseconds(time: Duration) -> u64 {
    time.as_nanos() as u64
}

pub(crate) struct Member {
    pub(crate) process: Arc<Process>,
    /// Whether the agent has let go of it.
    pub(crate) is_released: bool,
    labels: Vec<Label>,
    pub(crate) history: History,
    /// When its probes went live.
    attached: Option<Instant>,
    /// Where the last window ended.
    cut: Mark,
    /// Where the last file ended. It falls behind while the process is quiet.
    filed: Mark,
    /// How far its memory has moved since the last file. Before the first, it has nothing to compare with.
    unfiled: u64,
    /// The whole history as the server last got it, where that ended, and how far its memory has moved since.
    shown: Option<(Arc<Recording>, Mark, u64)>,
}

impl Member {
    pub(crate) fn new(process: Arc<Process>, labels: Vec<Label>) -> Self {
        let (history, cut, filed) = Default::default();
        Self { process, is_released: false, labels, history, attached: None, cut, filed, unfiled: QUIET, shown: None }
    }

    /// Such as `Shop (pid 1234)`.
    pub(crate) fn name(&self) -> String {
        let service = self.labels.iter().find(|label| label.key == "service");
        format!("{} (pid {})", service.map_or("process", |label| &label.text), self.process.pid())
    }

    pub(crate) fn relabel(&mut self, labels: Vec<Label>) {
        self.labels = labels;
    }

    pub(crate) fn add(&mut self, chunk: Chunk) -> Result<(), &'static str> {
        if matches!(chunk, Chunk::Header(_)) {
            self.attached = Some(Instant::now());
        }
        self.history.add(chunk)
    }

    fn window(&self, from: Mark, to: Mark) -> Arc<Recording> {
        let mut window = self.history.window(from, to);
        window.header.labels.clone_from(&self.labels);
        // To a receiver, a length of nothing means that the numbers are of another kind.
        window.duration = window.duration.max(MILLISECOND);
        // In weeks, the clock may have been set or the machine suspended.
        let since_start = self.attached.map_or(0, |time| nanoseconds(time.elapsed()));
        let now = nanoseconds(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default());
        let start = now.saturating_sub(since_start.saturating_sub(to.time.saturating_sub(window.duration)));
        if start.abs_diff(window.header.wall_clock) > 30 * SECOND {
            window.header.wall_clock = start;
        }
        Arc::new(window)
    }

    /// Cuts a window if one is due.
    pub(crate) fn tick(&mut self, now: Instant, settings: &Settings, outlets: &mut Outlets) {
        let Some(clock) = self.attached.map(|time| nanoseconds(now.duration_since(time))) else { return };
        let due = self.cut.time + if self.history.is_full() { SECOND } else { nanoseconds(settings.interval) };
        if clock + LAG < due {
            return;
        }
        let end = self.history.mark(clock.saturating_sub(LAG));
        if end.time < due {
            return;
        }
        let keep = nanoseconds(settings.history);
        self.deliver(end, Some(keep), outlets);
        // A quiet process must not hold on to its past for the sake of a file that never comes.
        if self.filed.time + keep < end.time || self.history.is_full() {
            self.filed = end;
        }
        self.history.trim(keep, self.filed);
    }

    /// `keep` is how much history there is, for a process that goes on.
    fn deliver(&mut self, end: Mark, keep: Option<u64>, outlets: &mut Outlets) {
        let from = std::mem::replace(&mut self.cut, end);
        let movement = self.history.movement(from);
        let window = outlets.wants_windows().then(|| self.window(from, end));
        self.unfiled = self.unfiled.saturating_add(movement);
        match &outlets.recorder {
            Some(recorder) if self.unfiled >= QUIET => {
                let same = window.clone().filter(|_| self.filed == from);
                recorder.submit(same.unwrap_or_else(|| self.window(self.filed, end)), false);
                self.filed = end;
                self.unfiled = 0;
            }
            Some(_) => {}
            None => self.filed = end,
        }
        outlets.state.windows += 1;
        let Some(window) = window else { return };
        outlets.pusher.submit(window.clone());
        // Findings need the whole history, and stay as they are while the process does.
        let old = self.shown.take().map(|(whole, at, moved)| (whole, at, moved.saturating_add(movement)));
        if let Some(keep) = keep.filter(|_| outlets.is_serving()) {
            let fresh = old.filter(|(_, at, moved)| *moved < QUIET && end.time < at.time + at.time.min(keep));
            let shown = fresh.unwrap_or_else(|| (self.window(Mark::default(), end), end, 0));
            outlets.board.publish_with(window, shown.0.clone());
            self.shown = Some(shown);
        }
    }

    /// Delivers the last window, and after an OOM kill all that is kept.
    pub(crate) fn finish(mut self, outlets: &mut Outlets) {
        let end = self.history.mark(0);
        if let Some(recorder) = outlets.recorder.as_ref().filter(|_| self.history.process().oom_killed) {
            recorder.submit(self.window(Mark::default(), end), true);
        }
        self.deliver(end, None, outlets);
        outlets.board.remove(self.process.pid());
    }
}
