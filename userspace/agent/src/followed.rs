//! One followed process: its history, and when that is cut into a window or judged.

use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant, SystemTime};

use memsampler_export::Movement;
use memsampler_facts::{MILLISECOND, SECOND};
use memsampler_process::{Process, is_disabled};
use memsampler_recording::schema::Label;
use memsampler_recording::window::{History, Mark};
use memsampler_recording::{Chunk, Recording};
use memsampler_session::MemberId;

use crate::judge::Case;
use crate::outputs::Outputs;
use crate::probe_turns::Candidate;
use crate::settings::Settings;
use crate::trend::Trend;

/// A process whose memory has moved by less than this is quiet.
const QUIET_BYTES: u64 = 64 << 10;
/// A busy process's chunks arrive at most this late. So a window waits this long before it concludes that nothing
/// happened.
const MAX_CHUNK_DELAY: u64 = 2 * SECOND;
/// The pause between two judgements grows with the time since the attach, within these bounds.
const SHORTEST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// A recording never forgets a stack, and takes no new ones a little past this many.
const MAX_STACKS: u32 = 2_000_000;
/// An attach costs the process something, so it is followed for at least this many times `--history`.
const HISTORIES_PER_ATTACH: u32 = 6;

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
    trend: Trend,
    climbing_since: Option<Instant>,
    judged_at: Option<Instant>,
    /// Whether a census or a look has come since then.
    has_new_measurement: bool,
    /// When its memory last moved.
    moved_at: Option<Instant>,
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
            trend: Trend::new(),
            climbing_since: None,
            judged_at: None,
            has_new_measurement: false,
            moved_at: None,
        }
    }

    fn service(&self) -> &str {
        self.labels.iter().find(|label| label.key == "service").map_or("process", |label| &label.text)
    }

    /// Returns a name such as `Shop (pid 1234)`.
    pub(crate) fn name(&self) -> String {
        format!("{} (pid {})", self.service(), self.process.pid())
    }

    pub(crate) fn relabel(&mut self, labels: Vec<Label>) {
        self.labels = labels;
    }

    pub(crate) fn add(&mut self, chunk: Chunk) -> Result<(), &'static str> {
        match &chunk {
            Chunk::Header(_) => self.attached_at = Some(Instant::now()),
            Chunk::Ledger(_) | Chunk::Contents(_) => self.has_new_measurement = true,
            // The first interval holds what was there before the attach.
            Chunk::Interval(interval) if interval.end > 0 && !interval.changes.is_empty() => {
                self.moved_at = Some(Instant::now());
                self.trend.wake();
            }
            _ => {}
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

    /// Nanoseconds since the attach.
    fn clock(&self, now: Instant) -> Option<u64> {
        self.attached_at.map(|time| nanoseconds(now.duration_since(time)))
    }

    /// Reads its RSS, if that is due.
    pub(crate) fn measure(&mut self, now: Instant, settings: &Settings, outputs: &Outputs) {
        if !self.trend.is_due(now) {
            return;
        }
        let Some(resident) = self.process.resident().ok().filter(|resident| resident.all > 0) else { return };
        self.trend.add(now, resident, settings.history);
        self.climbing_since = self.trend.is_climbing().then(|| self.climbing_since.unwrap_or(now));
        let trend = &self.trend;
        let service = self.service().to_owned();
        let movement =
            Movement { service, rss: trend.rss(), change: trend.change(), span: trend.span(), rate: trend.rate() };
        outputs.server_state.set_movement(self.process.pid(), movement);
    }

    /// `None` until it is attached to.
    pub(crate) fn as_candidate(&self, id: MemberId, now: Instant) -> Option<Candidate<MemberId>> {
        let followed_for = now.duration_since(self.attached_at?);
        let climbing_for = self.climbing_since.map(|since| now.duration_since(since));
        Some(Candidate { id, followed_for, climbing_for, rss: self.trend.rss() })
    }

    /// Whether it has had so many different stacks that only a new attach would show further ones.
    pub(crate) fn needs_new_attach(&self, now: Instant, settings: &Settings) -> bool {
        static LIMIT: LazyLock<u32> = LazyLock::new(|| if is_disabled("large-tables") { 1000 } else { MAX_STACKS });
        let shortest = settings.history.saturating_mul(HISTORIES_PER_ATTACH);
        let is_old = self.attached_at.is_some_and(|time| now.duration_since(time) >= shortest);
        is_old && !self.is_released && self.history.has_stacks(*LIMIT)
    }

    /// How pressing it is to judge it, if that is due at all. A finding may also end by the mere passing of time.
    pub(crate) fn need_for_judgement(&self, now: Instant, settings: &Settings) -> Option<Duration> {
        let attached_at = self.attached_at?;
        let has_moved_lately = self.moved_at.is_some_and(|time| now.duration_since(time) < settings.history);
        let pause = (now.duration_since(attached_at) / 4).clamp(SHORTEST_PAUSE, LONGEST_PAUSE).min(settings.interval);
        let overdue = now.checked_duration_since(self.judged_at.map_or(attached_at, |time| time + pause))?;
        let head_start = if self.climbing_since.is_some() { LONGEST_PAUSE } else { Duration::ZERO };
        (self.has_new_measurement || has_moved_lately).then_some(overdue + head_start)
    }

    /// A copy of its whole history.
    pub(crate) fn case(&mut self, id: MemberId, now: Instant, patience: Duration, outputs: &Outputs) -> Case {
        self.judged_at = Some(now);
        self.has_new_measurement = false;
        let has_ended = self.history.process().exited.is_some();
        let clock = self.clock(now).filter(|_| !has_ended).unwrap_or(0);
        let end = self.history.mark(clock.saturating_sub(MAX_CHUNK_DELAY));
        let history = self.window(Mark::default(), end);
        // Until the first window is over, all that there is stands in for it.
        if outputs.is_serving() && self.window_end == Mark::default() {
            outputs.server_state.publish(history.clone());
        }
        Case { id, name: self.name(), history, patience }
    }

    /// Cuts a window if one is due.
    pub(crate) fn cut_window(&mut self, now: Instant, settings: &Settings, outputs: &mut Outputs) {
        let Some(clock) = self.clock(now) else { return };
        let due = self.window_end.time + if self.history.is_full() { SECOND } else { nanoseconds(settings.interval) };
        if clock + MAX_CHUNK_DELAY < due {
            return;
        }
        let end = self.history.mark(clock.saturating_sub(MAX_CHUNK_DELAY));
        if end.time < due {
            return;
        }
        let keep = nanoseconds(settings.history);
        self.deliver(end, outputs);
        // A quiet process may never get another file, so its history must not be kept for one.
        if self.file_end.time + keep < end.time || self.history.is_full() {
            self.file_end = end;
        }
        self.history.trim(keep, self.file_end);
    }

    /// Delivers the window that ends at `end`.
    fn deliver(&mut self, end: Mark, outputs: &mut Outputs) {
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
        if outputs.is_serving() {
            outputs.server_state.publish(window);
        }
    }

    /// Delivers the last window, and after an OOM kill all that is kept.
    pub(crate) fn finish(mut self, outputs: &mut Outputs) {
        let end = self.history.mark(0);
        if let Some(recorder) = outputs.recorder.as_ref().filter(|_| self.history.process().oom_killed) {
            recorder.submit(self.window(Mark::default(), end), true);
        }
        self.deliver(end, outputs);
    }
}
