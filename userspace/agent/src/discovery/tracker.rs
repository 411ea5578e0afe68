//! What is known of each listed pid, and when to check it again.

use std::collections::{HashMap, HashSet};
use std::io;
use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

use memsampler_process::Process;
use memsampler_process::isolation::{Suspect, unless_stuck};
use memsampler_recording::schema::Label;
use memsampler_runtimes::detect;

use super::labels;
use super::messages::{Command, DiscoveryEvent};
use super::program::{self, ProcStat};
use crate::settings::Selection;

/// Checks grow rarer with the time that a pid has been known, up to this interval.
const MAX_CHECK_INTERVAL: Duration = Duration::from_secs(30);
const ATTACH_RETRY_DELAY: Duration = Duration::from_secs(300);
/// How long a followed process may be missing from the listings. A dying process leaves its cgroup before it has
/// exited, and must be followed to its end.
const MAX_ABSENCE: Duration = Duration::from_secs(5);
/// A process's age is known only to the clock tick.
const AGE_TOLERANCE: Duration = Duration::from_millis(20);

enum Status {
    /// It has not been matched against the selection yet, or must be matched again.
    New,
    Unmatched,
    /// It matches, but waits because the cap is reached.
    Refused,
    Followed(Arc<Process>, Vec<Label>),
    /// The agent has been told to let go of it.
    Leaving,
}

struct Entry {
    status: Status,
    stat: ProcStat,
    first_listed: Instant,
    last_listed: Instant,
    due: Instant,
}

pub(super) struct ProcessTracker {
    pub(super) selection: Arc<Selection>,
    entries: HashMap<u32, Entry>,
    is_first_listing: bool,
    events: Sender<DiscoveryEvent>,
}

/// Returns the process's labels if it matches the selection.
fn labels_if_selected(process: &Process, selection: &Selection) -> Option<Vec<Label>> {
    let comm = process.comm().ok()?;
    let arguments = process.command_line().unwrap_or_default();
    let application = detect::application(&comm, &arguments).map(str::to_owned);
    let name = program::whole_name(&comm, &arguments);
    let names = || [&comm, name].into_iter().chain(application.as_deref());
    let is_named = selection.names.iter().any(|pattern| names().any(|name| pattern.is_match(name)));
    let runtime =
        (is_named || selection.names.is_empty()).then(|| detect::label(&process.maps().unwrap_or_default()))?;
    (selection.runtimes.is_empty() || selection.runtimes.contains(&runtime))
        .then(|| labels::of(process, application.as_deref(), name, runtime, &selection.labels))
}

/// Like [`labels_if_selected`], which reads the process's memory and files. It fails if those do not answer.
fn labels_unless_stuck(process: &Process, selection: &Arc<Selection>) -> io::Result<Option<Vec<Label>>> {
    let process = process.clone();
    let selection = selection.clone();
    unless_stuck(Suspect::Process(process.pid()), move || labels_if_selected(&process, &selection))
}

impl Entry {
    /// Whether the process counts against the cap.
    fn is_attached(&self) -> bool {
        matches!(self.status, Status::Followed(..) | Status::Leaving)
    }

    /// Makes the next update match the process again.
    fn invalidate(&mut self, now: Instant) {
        self.due = now;
        self.stat = ProcStat::default();
    }

    /// Returns whether anything has happened that could change whether the process matches, and schedules the next
    /// check.
    fn has_changed(&mut self, pid: u32, now: Instant) -> bool {
        self.due = now + (now.duration_since(self.first_listed) / 4).min(MAX_CHECK_INTERVAL);
        let Some(stat) = ProcStat::read(pid).filter(|stat| !stat.is_kernel_thread) else { return false };
        let old = std::mem::replace(&mut self.stat, stat);
        stat.identity != old.identity
            || matches!(self.status, Status::New)
            || matches!(self.status, Status::Unmatched) && stat.threads != old.threads
    }

    fn review(&mut self, pid: u32, selection: &Arc<Selection>, now: Instant) -> Option<DiscoveryEvent> {
        let is_absent = now.duration_since(self.last_listed) > MAX_ABSENCE;
        let has_changed = now >= self.due && self.has_changed(pid, now);
        let Status::Followed(process, labels) = &mut self.status else { return None };
        if !is_absent && !has_changed {
            return None;
        }
        let matched = if is_absent { None } else { labels_unless_stuck(process, selection).ok()? };
        // A dying process has given up its memory, and with it the mappings and arguments
        // that it was matched by, so its result is ignored.
        process.stat().ok().filter(|stat| stat.vsize > 0)?;
        match matched {
            Some(new) => {
                (std::mem::replace(labels, new.clone()) != new).then_some(DiscoveryEvent::Relabelled(pid, new))
            }
            None => {
                self.status = Status::Leaving;
                Some(DiscoveryEvent::Unwanted(pid))
            }
        }
    }

    /// Returns the process and its labels if it is to be followed. `listed_at` is when its pid was seen in the cgroup.
    fn consider(&mut self, pid: u32, selection: &Arc<Selection>, listed_at: Instant) -> Option<(Process, Vec<Label>)> {
        let old = std::mem::replace(&mut self.status, Status::New);
        let process = Process::open(pid).ok()?;
        // A process that is younger than the listing is not the one that was listed, and has only inherited its pid.
        let is_old_enough = process.age().ok()? >= selection.min_age.max(listed_at.elapsed() + AGE_TOLERANCE);
        if !is_old_enough || process.start_ticks().ok()? != self.stat.start_ticks {
            self.due = listed_at;
            return None;
        }
        let labels = labels_unless_stuck(&process, selection).ok()?;
        self.status = if labels.is_some() { old } else { Status::Unmatched };
        Some((process, labels?))
    }
}

impl ProcessTracker {
    pub(super) fn new(selection: Selection, events: Sender<DiscoveryEvent>) -> Self {
        Self { selection: selection.into(), entries: HashMap::new(), is_first_listing: true, events }
    }

    pub(super) fn apply(&mut self, command: Command) {
        let now = Instant::now();
        match command {
            Command::Select(selection) => {
                self.selection = selection.into();
                self.is_first_listing = true;
                for entry in self.entries.values_mut() {
                    entry.invalidate(now);
                }
            }
            Command::Review(pid) => {
                if let Some(entry) = self.entries.get_mut(&pid) {
                    entry.invalidate(now);
                }
            }
            Command::Ended(pid) | Command::Failed(pid) => {
                let Some(entry) = self.entries.get_mut(&pid) else { return };
                // If it has exited, the pid's next owner is not to blame.
                let is_alive = matches!(&entry.status, Status::Followed(process, _) if !process.has_exited());
                let wait =
                    if matches!(command, Command::Failed(_)) && is_alive { ATTACH_RETRY_DELAY } else { Duration::ZERO };
                entry.status = Status::New;
                entry.due = now + wait;
            }
        }
    }

    /// Takes a new listing, and tells the agent what to follow and what to let go of.
    pub(super) fn update(&mut self, pids: &HashSet<u32>, now: Instant) {
        self.merge_listing(pids, now);
        self.check_entries(now);
        self.release_excess();
    }

    fn merge_listing(&mut self, pids: &HashSet<u32>, now: Instant) {
        // After the first listing, a new pid is most likely a new process, so it is not read until it has reached the
        // minimum age.
        let due = if std::mem::take(&mut self.is_first_listing) { now } else { now + self.selection.min_age };
        let new = || Entry { status: Status::New, stat: ProcStat::default(), first_listed: now, last_listed: now, due };
        for &pid in pids {
            self.entries.entry(pid).or_insert_with(new).last_listed = now;
        }
        self.entries.retain(|_, entry| entry.last_listed == now || entry.is_attached());
    }

    fn check_entries(&mut self, now: Instant) {
        let attached = self.entries.values().filter(|entry| entry.is_attached()).count();
        let mut free_slots = self.selection.max_processes.saturating_sub(attached);
        let mut candidates = Vec::new();
        for (&pid, entry) in &mut self.entries {
            if entry.is_attached() {
                if let Some(event) = entry.review(pid, &self.selection, now) {
                    let _ = self.events.send(event);
                }
            } else if (now >= entry.due && entry.has_changed(pid, now))
                || (free_slots > 0 && matches!(entry.status, Status::Refused))
            {
                candidates.push((pid, entry));
            }
        }
        // Where not all fit, the largest matter most.
        candidates.sort_by_key(|(pid, entry)| (std::cmp::Reverse(entry.stat.resident_pages), *pid));
        let mut refused = 0;
        for (pid, entry) in candidates {
            let was_refused = matches!(entry.status, Status::Refused);
            if was_refused && free_slots == 0 {
                continue;
            }
            let Some((process, labels)) = entry.consider(pid, &self.selection, now) else { continue };
            if free_slots == 0 {
                entry.status = Status::Refused;
                refused += 1;
            } else {
                let process = Arc::new(process);
                entry.status = Status::Followed(process.clone(), labels.clone());
                free_slots -= 1;
                let _ = self.events.send(DiscoveryEvent::Found(process, labels));
            }
        }
        if refused > 0 {
            let _ = self.events.send(DiscoveryEvent::Refused(refused));
        }
    }

    /// Lets go of the smallest processes, after the cap was lowered.
    fn release_excess(&mut self) {
        let followed = self.entries.iter_mut().filter(|(_, entry)| matches!(entry.status, Status::Followed(..)));
        let mut followed: Vec<_> = followed.collect();
        if followed.len() > self.selection.max_processes {
            followed.sort_by_key(|(_, entry)| std::cmp::Reverse(entry.stat.resident_pages));
            for (&pid, entry) in followed.into_iter().skip(self.selection.max_processes) {
                entry.status = Status::Leaving;
                let _ = self.events.send(DiscoveryEvent::Unwanted(pid));
            }
        }
    }
}
