//! The `tracing` subscriber that writes the agent's log, one line for each event.
//!
//! An event names its topic as its target, and each topic has a rate limit of its own, so that a flood of one hides no
//! other. Events with other targets are dropped, since those of the HTTP libraries could contain secrets. A thread of
//! its own writes the lines, because stderr may block.

use std::fmt::{Debug, Write};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use memsampler_process::lock;
use tracing::field::Field;
use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Metadata, Subscriber, span};

pub(crate) const AGENT: &str = "memsampler::agent";
pub(crate) const PROCESSES: &str = "memsampler::processes";
pub(crate) const WARNINGS: &str = "memsampler::warnings";
pub(crate) const OOM_KILLS: &str = "memsampler::oom_kills";
pub(crate) const FINDINGS: &str = "memsampler::findings";
pub(crate) const DISK: &str = "memsampler::disk";
pub(crate) const EXPORT: &str = "memsampler::export";

/// Each topic's target, and what the log calls it.
const TOPICS: [(&str, &str); 7] = [
    (AGENT, "the agent"),
    (PROCESSES, "processes"),
    (WARNINGS, "warnings"),
    (OOM_KILLS, "OOM kills"),
    (FINDINGS, "findings"),
    (DISK, "the disk"),
    (EXPORT, "exports"),
];

/// How many lines a topic may have at once.
const BURST: u32 = 50;
/// After its burst, a topic may have one line in this time.
const SPACING: Duration = Duration::from_secs(10);
/// How often the log says how many lines it has left out.
const SUMMARY_INTERVAL: Duration = Duration::from_secs(60);
const MAX_QUEUED_LINES: usize = 1024;
const FLUSH_TIMEOUT: Duration = Duration::from_secs(5);

/// A leaky bucket, to which each line adds [`SPACING`].
#[derive(Clone, Copy, Default)]
struct RateLimit {
    /// When the bucket will be empty again.
    empty_at: Option<Instant>,
    left_out: u64,
}

impl RateLimit {
    fn admits(&mut self, now: Instant) -> bool {
        let empty_at = self.empty_at.map_or(now, |time| time.max(now)) + SPACING;
        let fits = empty_at <= now + SPACING * BURST;
        if fits {
            self.empty_at = Some(empty_at);
        }
        fits
    }
}

type RateLimits = Mutex<[RateLimit; TOPICS.len()]>;

enum Message {
    Line(String),
    /// The writer drops the sender once it has written everything before it.
    Flush(SyncSender<()>),
}

#[derive(Clone)]
pub(crate) struct Logger {
    queue: SyncSender<Message>,
    limits: Arc<RateLimits>,
}

fn write_summary(limits: &RateLimits, write: &impl Fn(&str)) {
    // The lock is released before the first write, which may block.
    let counts = lock(limits).each_mut().map(|limit| std::mem::take(&mut limit.left_out));
    for (count, (_, topic)) in counts.into_iter().zip(TOPICS) {
        if count > 0 {
            write(&format!("left out {count} more about {topic}"));
        }
    }
}

fn write_lines(queue: &Receiver<Message>, limits: &RateLimits, write: impl Fn(&str)) {
    let mut last_summary = Instant::now();
    loop {
        let message = queue.recv_timeout(SPACING);
        match &message {
            Ok(Message::Line(line)) => write(line),
            Ok(Message::Flush(_done)) => {}
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return,
        }
        if matches!(message, Ok(Message::Flush(_))) || last_summary.elapsed() > SUMMARY_INTERVAL {
            last_summary = Instant::now();
            write_summary(limits, &write);
        }
    }
}

impl Logger {
    /// Starts the thread that passes each line to `write`.
    pub(crate) fn start(write: impl Fn(&str) + Send + 'static) -> Result<Self> {
        let (sender, receiver) = mpsc::sync_channel(MAX_QUEUED_LINES);
        let limits = Arc::<RateLimits>::default();
        let logger = Self { queue: sender, limits: limits.clone() };
        crate::thread::spawn("log", move || write_lines(&receiver, &limits, write))?;
        Ok(logger)
    }

    /// Waits until every line so far is written, but no longer than [`FLUSH_TIMEOUT`].
    pub(crate) fn flush(&self) {
        let (done, wait) = mpsc::sync_channel(0);
        if self.queue.try_send(Message::Flush(done)).is_ok() {
            let _ = wait.recv_timeout(FLUSH_TIMEOUT);
        }
    }
}

fn topic_index(metadata: &Metadata<'_>) -> Option<usize> {
    TOPICS.iter().position(|(target, _)| *target == metadata.target())
}

fn format_line(event: &Event<'_>) -> String {
    let mut line = String::from(match *event.metadata().level() {
        Level::ERROR => "error: ",
        Level::WARN => "warning: ",
        _ => "",
    });
    event.record(&mut |field: &Field, value: &dyn Debug| {
        if field.name() == "message" {
            let _ = write!(line, "{value:?}");
        }
    });
    line
}

impl Subscriber for Logger {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event() && topic_index(metadata).is_some()
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(LevelFilter::INFO)
    }

    fn event(&self, event: &Event<'_>) {
        let Some(topic) = topic_index(event.metadata()) else { return };
        let line = format_line(event);
        let limit = &mut lock(&self.limits)[topic];
        if !limit.admits(Instant::now()) || self.queue.try_send(Message::Line(line)).is_err() {
            limit.left_out += 1;
        }
    }

    // No span is enabled, so these have nothing to do.
    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }
    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}

/// Passes the calling thread's lines to the receiver, for as long as the guard lives.
#[cfg(test)]
pub(crate) fn capture() -> (Logger, Receiver<String>, tracing::subscriber::DefaultGuard) {
    let (sender, lines) = mpsc::channel();
    let logger = Logger::start(move |line| _ = sender.send(line.to_owned())).unwrap();
    (logger.clone(), lines, tracing::subscriber::set_default(logger))
}

#[cfg(test)]
mod tests {
    use tracing::{error, info, warn};

    use super::*;

    #[test]
    fn a_flood_is_counted_and_hides_no_other_topic() {
        let (logger, lines, _guard) = capture();
        for _ in 0..BURST + 7 {
            warn!(target: WARNINGS, "again");
        }
        info!(target: OOM_KILLS, "killed");
        logger.flush();
        let rest: Vec<String> = lines.iter().skip(BURST as usize).take(2).collect();
        assert_eq!(rest, ["killed", "left out 7 more about warnings"]);
    }

    #[test]
    fn a_line_begins_with_its_level_and_libraries_are_not_heard() {
        let (_, lines, _guard) = capture();
        error!(target: "hyper_util::client", "a header");
        warn!(target: DISK, "{} is \"full\"", "it");
        error!(target: AGENT, "broken");
        assert_eq!(lines.iter().take(2).collect::<Vec<_>>(), ["warning: it is \"full\"", "error: broken"]);
    }

    #[test]
    fn a_limit_recovers() {
        let mut limit = RateLimit::default();
        let start = Instant::now();
        let mut admitted = |at| (0..1000).filter(|_| limit.admits(at)).count() as u32;
        assert_eq!([start, start + 3 * SPACING, start + 1000 * SPACING].map(&mut admitted), [BURST, 3, BURST]);
    }
}
