//! One followed process: its history, and when a window is cut from it.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use memsampler_facts::{MILLISECOND, SECOND};
use memsampler_process::Process;
use memsampler_recording::schema::Label;
use memsampler_recording::window::{History, Mark};
use memsampler_recording::{Chunk, Recording};

use crate::outputs::Outputs;
use crate::settings::Settings;

/// A process whose memory has moved by less than this is quiet.
const QUIET_BYTES: u64 = 64 << 10;
/// A busy process's chunks arrive at most this late. So a window waits this long before it concludes that nothing
/// happened.
const MAX_CHUNK_DELAY: u64 = 2 * SECOND;

fn nanoseconds(time: Duration) -> u64 {
    time.as_nanos() as u64
}

pub(crate) struct FollowedProcess {
    pub(crate) process: Arc<Process>,
    /// Whether the agent has let go of it.
    pub(crate) is_released: bool,
    labels: Vec<Label>,
    pub(crate) history: History,
    /// When its probes went live.
    attached_at: Option<Instant>,
    /// Where the last window ended.
    window_end: Mark,
    /// Where the last file ended. It falls behind while the process is quiet.
    file_end: Mark,
    /// How far its memory has moved since the last file. It starts at the threshold, so that every process gets a first
    /// file.
    movement_since_file: u64,
    published: Option<PublishedHistory>,
}

/// The whole history as the server last got it, from which it draws its findings.
struct PublishedHistory {
    recording: Arc<Recording>,
    end: Mark,
    /// How far the process's memory has moved since `end`.
    movement: u64,
}

impl FollowedProcess {
    pub(crate) fn new(process: Arc<Process>, labels: Vec<Label>) -> Self {
        Self {
            process,
            is_released: false,
            labels,
            history: History::default(),
            attached_at: None,
            window_end: Mark::default(),
            file_end: Mark::default(),
            movement_since_file: QUIET_BYTES,
            published: None,
        }
    }

    /// Returns a name such as `Shop (pid 1234)`.
    pub(crate) fn name(&self) -> String {
        let service = self.labels.iter().find(|label| label.key == "service");
        format!("{} (pid {})", service.map_or("process", |label| &label.text), self.process.pid())
    }

    pub(crate) fn relabel(&mut self, labels: Vec<Label>) {
        self.labels = labels;
    }

    pub(crate) fn add(&mut self, chunk: Chunk) -> Result<(), &'static str> {
        if matches!(chunk, Chunk::Header(_)) {
            self.attached_at = Some(Instant::now());
        }
        self.history.add(chunk)
    }

    fn window(&self, from: Mark, to: Mark) -> Arc<Recording> {
        let mut window = self.history.window(from, to);
        window.header.labels.clone_from(&self.labels);
        // A receiver takes a profile without a duration for a snapshot, so no window may have none.
        window.duration = window.duration.max(MILLISECOND);
        // An agent runs for weeks, during which the clock may be set or the machine suspended.
        let since_start = self.attached_at.map_or(0, |time| nanoseconds(time.elapsed()));
        let now = nanoseconds(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default());
        let start = now.saturating_sub(since_start.saturating_sub(to.time.saturating_sub(window.duration)));
        if start.abs_diff(window.header.wall_clock) > 30 * SECOND {
            window.header.wall_clock = start;
        }
        Arc::new(window)
    }

    /// Cuts a window if one is due.
    pub(crate) fn tick(&mut self, now: Instant, settings: &Settings, outputs: &mut Outputs) {
        let Some(clock) = self.attached_at.map(|time| nanoseconds(now.duration_since(time))) else { return };
        let due = self.window_end.time + if self.history.is_full() { SECOND } else { nanoseconds(settings.interval) };
        if clock + MAX_CHUNK_DELAY < due {
            return;
        }
        let end = self.history.mark(clock.saturating_sub(MAX_CHUNK_DELAY));
        if end.time < due {
            return;
        }
        let keep = nanoseconds(settings.history);
        self.deliver(end, Some(keep), outputs);
        // A quiet process may never get another file, so its history must not be kept for one.
        if self.file_end.time + keep < end.time || self.history.is_full() {
            self.file_end = end;
        }
        self.history.trim(keep, self.file_end);
    }

    /// Delivers the window that ends at `end`. `keep` is the length of the history, or `None` for the last window.
    fn deliver(&mut self, end: Mark, keep: Option<u64>, outputs: &mut Outputs) {
        let from = std::mem::replace(&mut self.window_end, end);
        let movement = self.history.movement(from);
        let window = outputs.wants_windows().then(|| self.window(from, end));
        self.movement_since_file = self.movement_since_file.saturating_add(movement);
        match &outputs.recorder {
            Some(recorder) if self.movement_since_file >= QUIET_BYTES => {
                let same = window.clone().filter(|_| self.file_end == from);
                recorder.submit(same.unwrap_or_else(|| self.window(self.file_end, end)), false);
                self.file_end = end;
                self.movement_since_file = 0;
            }
            Some(_) => {}
            None => self.file_end = end,
        }
        outputs.counters.windows += 1;
        let Some(window) = window else { return };
        outputs.pusher.submit(window.clone());
        let previous = self.published.take();
        if let Some(keep) = keep.filter(|_| outputs.is_serving()) {
            // Findings need the whole history, and stay as they are while the process is quiet.
            let published = previous
                .map(|old| PublishedHistory { movement: old.movement.saturating_add(movement), ..old })
                .filter(|old| old.movement < QUIET_BYTES && end.time < old.end.time + old.end.time.min(keep))
                .unwrap_or_else(|| PublishedHistory { recording: self.window(Mark::default(), end), end, movement: 0 });
            outputs.server_state.publish_with(window, published.recording.clone());
            self.published = Some(published);
        }
    }

    /// Delivers the last window, and after an OOM kill all that is kept.
    pub(crate) fn finish(mut self, outputs: &mut Outputs) {
        let end = self.history.mark(0);
        if let Some(recorder) = outputs.recorder.as_ref().filter(|_| self.history.process().oom_killed) {
            recorder.submit(self.window(Mark::default(), end), true);
        }
        self.deliver(end, None, outputs);
        outputs.server_state.remove(self.process.pid());
    }
}
