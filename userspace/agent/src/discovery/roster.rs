//! What is known of each listed pid, and when it deserves another look.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

use memsampler_process::Process;
use memsampler_recording::schema::Label;

use super::labels;
use super::messages::{News, Order};
use super::program::{self, Glance};
use crate::settings::Selection;

/// Looks grow rarer with the time that a pid has been known, up to this.
const LONGEST_WAIT: Duration = Duration::from_secs(30);
const RETRY: Duration = Duration::from_secs(300);
/// A dying process leaves its cgroup before it has exited, and must be followed to its end.
const ABSENCE: Duration = Duration::from_secs(5);
/// A process's age is known only to the clock tick.
const TICKS: Duration = Duration::from_millis(20);

enum Standing {
    /// It has not been judged, or must be again.
    New,
    Unmatched,
    /// It waits for room.
    Refused,
    Followed(Arc<Process>, Vec<Label>),
    /// The agent has been told to let go of it.
    Leaving,
}

struct Entry {
    standing: Standing,
    glance: Glance,
    first_listed: Instant,
    last_listed: Instant,
    due: Instant,
}

pub(super) struct Roster {
    pub(super) selection: Selection,
    entries: HashMap<u32, Entry>,
    is_first_look: bool,
    news: Sender<News>,
}

/// Its labels, if it is wanted.
fn judge(process: &Process, selection: &Selection) -> Option<Vec<Label>> {
    let comm = process.comm().ok()?;
    let arguments = process.command_line().unwrap_or_default();
    let application = program::application(&comm, &arguments);
    let name = program::whole_name(&comm, &arguments);
    let names = || [&comm, name].into_iter().chain(application.as_deref());
    let is_named = selection.names.iter().any(|pattern| names().any(|name| pattern.is_match(name)));
    let runtime = (is_named || selection.names.is_empty()).then(|| program::runtime(process))?;
    (selection.runtimes.is_empty() || selection.runtimes.contains(&runtime))
        .then(|| labels::of(process, application.as_deref(), name, runtime, &selection.labels))
}

impl Entry {
    /// Whether anything has happened that could change the verdict.
    fn has_changed(&mut self, pid: u32, now: Instant) -> bool {
        self.due = now + (now.duration_since(self.first_listed) / 4).min(LONGEST_WAIT);
        let Some(glance) = Glance::at(pid).filter(|glance| !glance.is_kernel_thread) else { return false };
        let old = std::mem::replace(&mut self.glance, glance);
        glance.identity != old.identity
            || matches!(self.standing, Standing::New)
            || matches!(self.standing, Standing::Unmatched) && glance.threads != old.threads
    }

    fn review(&mut self, pid: u32, selection: &Selection, now: Instant) -> Option<News> {
        let is_absent = now.duration_since(self.last_listed) > ABSENCE;
        let has_changed = now >= self.due && self.has_changed(pid, now);
        let Standing::Followed(process, labels) = &mut self.standing else { return None };
        (is_absent || has_changed).then_some(())?;
        let verdict = if is_absent { None } else { judge(process, selection) };
        // Field 23 is the size of its memory, which a dying process has given up, and with it all that it was judged by.
        process.stat_field(23).ok().filter(|&size| size > 0)?;
        match verdict {
            Some(new) => (std::mem::replace(labels, new.clone()) != new).then_some(News::Relabelled(pid, new)),
            None => {
                self.standing = Standing::Leaving;
                Some(News::Unwanted(pid))
            }
        }
    }

    /// The process and its labels, if it is to be followed. `listed_at` is when its pid was seen in the cgroup.
    fn consider(&mut self, pid: u32, selection: &Selection, listed_at: Instant) -> Option<(Process, Vec<Label>)> {
        let old = std::mem::replace(&mut self.standing, Standing::New);
        let process = Process::open(pid).ok()?;
        // One that is younger than the listing has only inherited the pid.
        let is_old_enough = process.age().ok()? >= selection.min_age.max(listed_at.elapsed() + TICKS);
        if !is_old_enough || process.start_ticks().ok()? != self.glance.start_ticks {
            self.due = listed_at;
            return None;
        }
        let labels = judge(&process, selection);
        self.standing = if labels.is_some() { old } else { Standing::Unmatched };
        Some((process, labels?))
    }
}

impl Roster {
    pub(super) fn new(selection: Selection, news: Sender<News>) -> Self {
        Self { selection, entries: HashMap::new(), is_first_look: true, news }
    }

    pub(super) fn obey(&mut self, order: Order) {
        let now = Instant::now();
        let reconsider = |entry: &mut Entry| (entry.due, entry.glance) = (now, Glance::default());
        match order {
            Order::Select(selection) => {
                self.selection = selection;
                self.is_first_look = true;
                self.entries.values_mut().for_each(reconsider);
            }
            Order::Review(pid) => self.entries.get_mut(&pid).into_iter().for_each(reconsider),
            Order::Ended(pid) | Order::Failed(pid) => {
                let Some(entry) = self.entries.get_mut(&pid) else { return };
                // If it has exited, the pid's next owner is not to blame.
                let is_alive = matches!(&entry.standing, Standing::Followed(process, _) if !process.has_exited());
                let wait = if matches!(order, Order::Failed(_)) && is_alive { RETRY } else { Duration::ZERO };
                entry.standing = Standing::New;
                entry.due = now + wait;
            }
        }
    }

    pub(super) fn update(&mut self, pids: &HashSet<u32>, now: Instant) {
        // Later, a pid that is new is most likely a process that is new, and is not even looked at until it is of age.
        let due = if std::mem::take(&mut self.is_first_look) { now } else { now + self.selection.min_age };
        let new =
            || Entry { standing: Standing::New, glance: Glance::default(), first_listed: now, last_listed: now, due };
        pids.iter().for_each(|&pid| self.entries.entry(pid).or_insert_with(new).last_listed = now);
        let is_held = |entry: &Entry| matches!(entry.standing, Standing::Followed(..) | Standing::Leaving);
        self.entries.retain(|_, entry| entry.last_listed == now || is_held(entry));

        let held = self.entries.values().filter(|entry| is_held(entry)).count();
        let mut room = self.selection.max_processes.saturating_sub(held);
        let mut candidates = Vec::new();
        for (&pid, entry) in &mut self.entries {
            if is_held(entry) {
                entry.review(pid, &self.selection, now).into_iter().for_each(|news| drop(self.news.send(news)));
            } else if (now >= entry.due && entry.has_changed(pid, now))
                || (room > 0 && matches!(entry.standing, Standing::Refused))
            {
                candidates.push((pid, entry));
            }
        }
        // Where not all fit, the largest matter most.
        candidates.sort_by_key(|(pid, entry)| (std::cmp::Reverse(entry.glance.resident_pages), *pid));
        let mut refused = 0;
        for (pid, entry) in candidates {
            let was_refused = matches!(entry.standing, Standing::Refused);
            if was_refused && room == 0 {
                continue;
            }
            let Some((process, labels)) = entry.consider(pid, &self.selection, now) else { continue };
            if room == 0 {
                entry.standing = Standing::Refused;
                refused = refused + 1;
            } else {
                let process = Arc::new(process);
                entry.standing = Standing::Followed(process.clone(), labels.clone());
                room = room - 1;
                let _ = self.news.send(News::Found(process, labels));
            }
        }
        if refused > 0 {
            let _ = self.news.send(News::Refused(refused));
        }
        self.shed();
    }

    /// Lets go of the smallest, after the cap was lowered.
    fn shed(&mut self) {
        let followed = self.entries.iter_mut().filter(|(_, entry)| matches!(entry.standing, Standing::Followed(..)));
        let mut followed: Vec<_> = followed.collect();
        if followed.len() > self.selection.max_processes {
            followed.sort_by_key(|(_, entry)| std::cmp::Reverse(entry.glance.resident_pages));
            for (&pid, entry) in followed.into_iter().skip(self.selection.max_processes) {
                entry.standing = Standing::Leaving;
                let _ = self.news.send(News::Unwanted(pid));
            }
        }
    }
}
