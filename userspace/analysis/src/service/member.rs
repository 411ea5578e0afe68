//! One process of a service.

use std::time::Duration;

use memsampler_facts::units::size;
use memsampler_recording::schema::{Ledger, Process};
use memsampler_recording::{ProcessRecord, Recording};

use crate::findings::copy_on_write::Unsharing;
use crate::findings::{Kind, Verdict};
use crate::query::{Query, QueryError};
use crate::view::View;

/// The key of the label that tells each sample's process, once several are summed.
pub const PID_LABEL: &str = "pid";

/// The host and the cgroup of a process in an agent's folder, where only those that share both are one service.
pub(super) type Site<'a> = Option<(&'a str, &'a str)>;

/// Where a process's recording lies on the service's time axis.
#[derive(Clone, Copy)]
pub(super) struct Part<'a> {
    pub(super) recording: &'a Recording,
    pub(super) record: &'a ProcessRecord,
    /// Nanoseconds from the start of the earliest recording to that of this one.
    pub(super) offset: u64,
}

impl<'a> Part<'a> {
    /// The main recording comes first. One that ends before its first measurement is left out.
    pub(super) fn all_of(main: &'a Recording) -> Vec<Self> {
        let start = |recording: &Recording| recording.header.monotonic_start;
        // In a folder, other processes may have been followed long before the main one.
        let earliest = main.with_members().map(start).min().filter(|_| main.header.is_from_folder);
        let part = |recording: &'a Recording| {
            let record = recording.processes.values().next().filter(|record| record.process.pid > 0)?;
            let offset = start(recording).saturating_sub(earliest.unwrap_or(start(main)));
            Some(Self { recording, record, offset: if main.header.is_snapshot { 0 } else { offset } })
        };
        main.with_members().filter_map(part).collect()
    }

    /// One of its own times, on the service's axis.
    pub(super) fn shifted(&self, time: u64) -> u64 {
        self.offset.saturating_add(time)
    }

    /// When the process began, or 0 if that was before the recording.
    pub(super) fn born(&self) -> u64 {
        self.offset.saturating_sub(self.record.process.age)
    }

    /// `query` on this recording's own axis, or `None` if it asks for another time or another process.
    fn own_query(&self, query: &Query) -> Option<Query> {
        let offset = Duration::from_nanos(self.offset);
        let (pids, labels): (Vec<_>, Vec<_>) = query.labels.iter().cloned().partition(|(key, _)| key == PID_LABEL);
        let is_wanted = pids.iter().all(|(_, pid)| *pid == self.record.process.pid.to_string());
        let from = query.from.map(|from| from.saturating_sub(offset));
        let to = query.to.map(|to| to.saturating_sub(offset));
        let is_in_range = query.to.is_none_or(|to| to >= offset);
        // It gets its verdict even if it lacks the metric.
        (is_wanted && is_in_range).then(|| Query { metric: None, from, to, labels, ..query.clone() })
    }
}

/// One process of a service, as of the end of the range.
pub struct Member<'a> {
    pub(super) part: Part<'a>,
    query: Query,
    /// Its identity.
    pub process: &'a Process,
    /// Its own verdict.
    pub verdict: Verdict,
    /// That verdict in words.
    pub headline: String,
    /// The kinds of the findings that name it.
    pub kinds: Vec<Kind>,
    /// Its last ledger.
    pub ledger: Option<&'a Ledger>,
    /// How its RSS has changed.
    pub change: i64,
    /// What it has copied of the pages that it shared with its parent.
    pub unsharing: Unsharing,
    /// Whether it has exited.
    pub has_exited: bool,
}

impl<'a> Member<'a> {
    /// It is not judged yet. `None` if `query` leaves it out.
    pub(super) fn new(part: Part<'a>, query: &Query) -> Option<Self> {
        let query = part.own_query(query)?;
        let view = View::new(part.recording, &query).ok()?;
        let change = view.ledger_change(|ledger| ledger.rss);
        let ledger = part.record.ledgers.iter().take_while(|ledger| ledger.time <= view.to).last();
        let has_exited = view.has_exited();
        Some(Self {
            part,
            query,
            process: &part.record.process,
            verdict: Verdict::TooShort,
            headline: String::new(),
            kinds: Vec::new(),
            ledger,
            change,
            unsharing: Unsharing::default(),
            has_exited,
        })
    }

    /// Its own recording, over the service's range.
    pub fn view(&self) -> Result<View<'_>, QueryError> {
        View::new(self.part.recording, &self.query)
    }

    pub(super) fn site(&self) -> Site<'a> {
        let header = &self.part.recording.header;
        // The cgroup may be gone by the last ledger.
        let cgroup = self.part.record.ledgers.iter().rev().find_map(|ledger| ledger.cgroup.as_ref());
        header.is_from_folder.then(|| (&*header.host, cgroup.map_or("", |cgroup| &*cgroup.path)))
    }

    /// Such as `gunicorn (pid 812)`.
    pub fn name(&self) -> String {
        format!("{} (pid {})", self.process.comm, self.process.pid)
    }

    /// Whether the OOM killer has taken it.
    pub fn was_oom_killed(&self) -> bool {
        self.has_exited && self.process.oom_killed
    }

    /// What a process has given back by exiting no longer matters, unless it was killed for it or the service ended too.
    pub(super) fn matters_among(&self, members: &[Member<'_>]) -> bool {
        !self.has_exited || self.was_oom_killed() || members.iter().all(|member| member.has_exited)
    }

    /// Its RSS, its private bytes and its proportional share.
    pub fn sizes(&self) -> [u64; 3] {
        self.ledger.map_or([0; 3], |ledger| [ledger.rss, ledger.private(), ledger.proportional()])
    }

    /// How it fares, in a few words for its row.
    pub fn status(&self) -> String {
        let mut words: Vec<String> = self.kinds.iter().map(|kind| kind.name().to_owned()).collect();
        let says_nothing = self.verdict == Verdict::TooShort && self.part.recording.header.is_snapshot;
        if words.is_empty() && !self.has_exited && !says_nothing {
            words.push(self.verdict.name().to_owned());
        }
        if self.unsharing.is_notable() {
            words.push(format!("unshared {}", size(self.unsharing.copied)));
        }
        if self.has_exited {
            words.push(if self.was_oom_killed() { "OOM-killed" } else { "exited" }.to_owned());
        }
        words.join(", ")
    }

    /// Orders the rows: first those that something is wrong with, then the living, each by size.
    pub(super) fn prominence(&self) -> (bool, bool, bool, u64) {
        let is_notable = (self.verdict == Verdict::Unexplained && !self.has_exited) || self.unsharing.is_notable();
        (!self.kinds.is_empty() || self.was_oom_killed(), is_notable, !self.has_exited, self.sizes()[2])
    }
}
