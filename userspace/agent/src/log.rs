//! One line for each event, written by a thread of its own, since stderr may block.

use std::sync::mpsc::{self, RecvTimeoutError, SyncSender};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use memsampler_process::lock;

/// A topic may have this many lines at once...
const BURST: u32 = 50;
/// ...and after that one in this time.
const SPACING: Duration = Duration::from_secs(10);
const QUEUE: usize = 1024;

/// Each has a limit of its own, so that a flood of one hides no other.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Topic {
    Agent,
    Processes,
    Warnings,
    Kills,
    Disk,
    Export,
}

const TOPICS: [&str; 6] = ["the agent", "processes", "warnings", "OOM kills", "the disk", "exports"];

#[derive(Clone, Copy, Default)]
struct Limit {
    /// When the lines so far are paid off.
    clear_at: Option<Instant>,
    left_out: u64,
}

impl Limit {
    fn admits(&mut self, now: Instant) -> bool {
        let next = self.clear_at.map_or(now, |time| time.max(now)) + SPACING;
        let has_room = next <= now + SPACING * BURST;
        self.clear_at = if has_room { Some(next) } else { self.clear_at };
        has_room
    }
}

enum Entry {
    Line(String),
    Flush(SyncSender<()>),
}

type Limits = Arc<Mutex<[Limit; TOPICS.len()]>>;

#[derive(Clone)]
pub(crate) struct Log {
    entries: SyncSender<Entry>,
    limits: Limits,
}

fn omissions(limits: &Limits) -> Vec<String> {
    let mut limits = lock(limits);
    let counts = limits.iter_mut().map(|limit| std::mem::take(&mut limit.left_out)).zip(TOPICS);
    counts
        .filter(|(count, _)| *count > 0)
        .map(|(count, topic)| format!("left out {count} more about {topic}"))
        .collect()
}

impl Log {
    pub(crate) fn start(write: impl Fn(&str) + Send + 'static) -> Result<Self> {
        let (entries, queue) = mpsc::sync_channel(QUEUE);
        let limits = Limits::default();
        let log = Self { entries, limits: limits.clone() };
        crate::spawn("log", move || {
            let mut summed_up = Instant::now();
            loop {
                let waiting = match queue.recv_timeout(SPACING) {
                    Ok(Entry::Line(line)) => {
                        write(&line);
                        None
                    }
                    Ok(Entry::Flush(done)) => Some(done),
                    Err(RecvTimeoutError::Timeout) => None,
                    Err(RecvTimeoutError::Disconnected) => return,
                };
                if waiting.is_some() || summed_up.elapsed() > 6 * SPACING {
                    summed_up = Instant::now();
                    omissions(&limits).iter().for_each(|line| write(line));
                }
            }
        })?;
        Ok(log)
    }

    pub(crate) fn say(&self, topic: Topic, line: impl Into<String>) {
        let limit = &mut lock(&self.limits)[topic as usize];
        if !limit.admits(Instant::now()) || self.entries.try_send(Entry::Line(line.into())).is_err() {
            limit.left_out += 1;
        }
    }

    /// Waits a while for all that was said to be written.
    pub(crate) fn flush(&self) {
        let (done, wait) = mpsc::sync_channel(0);
        if self.entries.try_send(Entry::Flush(done)).is_ok() {
            let _ = wait.recv_timeout(Duration::from_secs(5));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_is_counted_and_hides_no_other_topic() {
        let (sender, lines) = mpsc::channel();
        let log = Log::start(move |line| sender.send(line.to_owned()).unwrap()).unwrap();
        (0..BURST + 7).for_each(|_| log.say(Topic::Warnings, "again"));
        log.say(Topic::Kills, "killed");
        log.flush();
        let rest: Vec<String> = lines.iter().skip(BURST as usize).take(2).collect();
        assert_eq!(rest, ["killed", "left out 7 more about warnings"]);
    }

    #[test]
    fn a_limit_recovers() {
        let mut limit = Limit::default();
        let start = Instant::now();
        let mut admitted = |at| (0..1000).filter(|_| limit.admits(at)).count() as u32;
        assert_eq!([start, start + 3 * SPACING, start + 1000 * SPACING].map(&mut admitted), [BURST, 3, BURST]);
    }
}
