//! Reads the perf maps and jitdumps in which any runtime may list its code, and identifies runtimes by their files.
//!
//! No request is sent to the target. The module `find` decides whether a file can be trusted.

mod code_list;
mod entry;
mod find;
mod identity;
pub(crate) mod jitdump;
mod names;
pub(crate) mod perf_map;
mod stdio;
mod tail;

use std::time::{Duration, Instant};

use memsampler_facts::runtime::RuntimeFact;
use memsampler_process::{Mapping, now, thread_cpu_time};

use crate::api::poller::{Poller, Progress, SHORT_TICK, SearchSchedule, TICK, Target};
use code_list::CodeList;
use find::{Found, MAX_FILES, Refusal};
use identity::Identifier;
use jitdump::Jitdump;
use perf_map::PerfMap;

/// How long reading a large file may delay the attach (`FIRST_READ`) and the finish (`LAST_READ`).
const FIRST_READ: Duration = Duration::from_secs(2);
const LAST_READ: Duration = Duration::from_millis(500);
/// The longest that one poll reads before the other runtimes' pollers get their turn.
const SLICE: Duration = Duration::from_millis(20);
/// After the first read, reading takes at most 1/`REST_FACTOR` of a core, even if a file grows without end.
const REST_FACTOR: u64 = 10;
/// The pause between reads of a file that has just grown. It is short because samples at a reused address get no name
/// if they fall between two reads.
const BUSY_TICK: Duration = Duration::from_millis(10);
const QUIET_FLEET_TICK: Duration = Duration::from_secs(5);

pub(crate) struct JitPoller {
    target: Target,
    search: SearchSchedule,
    began: Instant,
    identifier: Identifier,
    /// The files are read in this order, each to its end.
    lists: Vec<CodeList>,
    /// The last time at which the process was seen to have no perf map.
    no_map_seen_at: u64,
    refusal: Option<String>,
    has_advised: bool,
}

impl JitPoller {
    pub fn new(target: Target) -> Self {
        Self {
            search: SearchSchedule::new(&target),
            target,
            began: Instant::now(),
            identifier: Identifier::default(),
            lists: Vec::new(),
            no_map_seen_at: 0,
            refusal: None,
            has_advised: false,
        }
    }

    fn look(&mut self) {
        let mappings = self.target.process.maps().unwrap_or_default();
        if let Some(name) = self.identifier.look(&self.target.process, &mappings) {
            self.target.queue.push(RuntimeFact::Identified(name));
        }
        if self.target.options.names {
            self.look_for_map();
            self.look_for_dumps(&mappings);
            self.lists.iter_mut().for_each(|list| list.look_for_buffer(&self.target.process, &mappings));
        }
    }

    /// Opens the perf map, or the file that has replaced it.
    fn look_for_map(&mut self) {
        let before = now();
        match find::perf_map(&self.target.process, self.target.executed_at, self.identifier.keeps_perf_map_open()) {
            Ok(found) if self.is_new(&found) => {
                if self.identifier.inherits_perf_maps() && self.lists.is_empty() {
                    let inherited = find::inherited_maps(&self.target.process).into_iter();
                    self.lists.extend(inherited.map(|found| CodeList::new(found, PerfMap::default(), 0).once()));
                }
                self.lists.push(CodeList::new(found, PerfMap::default(), self.no_map_seen_at));
            }
            Ok(_) | Err(Refusal::Stale) => {}
            Err(Refusal::Absent) => self.no_map_seen_at = before,
            Err(Refusal::Untrusted(why)) => self.refuse(why),
        }
    }

    fn look_for_dumps(&mut self, mappings: &[Mapping]) {
        for outcome in find::jitdumps(&self.target.process, mappings).into_iter().take(MAX_FILES) {
            match outcome {
                Ok(found) if self.is_new(&found) => {
                    let format = Jitdump::new(find::has_our_clock(&self.target.process));
                    self.lists.push(CodeList::new(found, format, 0));
                }
                Err(Refusal::Untrusted(why)) => self.refuse(why),
                _ => {}
            }
        }
    }

    fn is_new(&mut self, found: &Found) -> bool {
        if self.lists.iter().any(|list| list.is(found)) {
            return false;
        }
        // The oldest file is dropped, and its names are withdrawn, since later writes to it could replace them unseen.
        if self.lists.len() >= MAX_FILES {
            self.lists.remove(0).abandon(&self.target.queue);
        }
        true
    }

    fn refuse(&mut self, why: String) {
        if self.refusal.is_none() {
            self.target.queue.push(RuntimeFact::Warning(self.refusal.insert(why).clone()));
        }
    }

    /// Reads the files for at most `timeout`, and returns whether there is more to read.
    fn read(&mut self, timeout: Duration) -> bool {
        let queue = &self.target.queue;
        let deadline = Instant::now() + timeout;
        let is_caught_up = |list: &mut CodeList| loop {
            // Unlike a stream, a file can wait for the consumer.
            if queue.is_backlogged() || Instant::now() >= deadline {
                break false;
            } else if !list.read(queue) {
                break true;
            }
        };
        let has_more = !self.lists.iter_mut().all(is_caught_up);
        self.lists.retain(|list| !list.is_done());
        has_more
    }

    /// Says once how to get the names that are missing.
    fn advise(&mut self) {
        if self.has_advised || !self.target.options.names || self.refusal.is_some() {
            return;
        }
        if let Some(advice) = self.identifier.how_to_get_names().filter(|_| self.lists.is_empty()) {
            self.has_advised = true;
            self.target.queue.push(RuntimeFact::Warning(advice.to_owned()));
        }
    }

    /// Whether this poller can stay idle because a runtime's own poller gives better names. That does not apply if the
    /// runtime is embedded in another that writes a perf map.
    fn is_superseded(&self, is_named: bool) -> bool {
        is_named && !self.identifier.keeps_perf_map_open()
    }
}

impl Poller for JitPoller {
    fn poll(&mut self, is_named: bool) -> Progress {
        if self.is_superseded(is_named) {
            return Progress::IDLE;
        }
        if self.search.start_if_due() {
            self.look();
        } else if self.target.options.names && self.lists.is_empty() && self.search.is_eager() {
            self.look_for_map();
        }
        let cpu_before = thread_cpu_time();
        let is_first_read = self.began.elapsed() < FIRST_READ;
        let has_more = self.read(SLICE);
        let rest = if is_first_read { 0 } else { (thread_cpu_time() - cpu_before) * (REST_FACTOR - 1) };
        // A runtime that has run for a while without a file is not about to make one.
        if !has_more && !self.search.is_eager() {
            self.advise();
        }
        let longest = if self.target.options.is_one_of_many { QUIET_FLEET_TICK } else { TICK };
        let pause = match self.lists.iter().map(CodeList::quiet_for).min() {
            _ if has_more => SHORT_TICK,
            Some(quiet) => (quiet / 8).clamp(BUSY_TICK, longest),
            None => self.search.pause().max(SHORT_TICK),
        };
        let is_pending = has_more && is_first_read;
        let gives_names = !self.lists.is_empty();
        Progress { is_pending, gives_names, pause: pause.max(Duration::from_nanos(rest)) }
    }

    fn look_again(&mut self) {
        self.search = SearchSchedule::anew(&self.target);
    }

    fn finish(&mut self, is_named: bool) {
        if self.is_superseded(is_named) {
            return;
        }
        self.look();
        let deadline = Instant::now() + LAST_READ;
        while self.read(SLICE) {
            if Instant::now() >= deadline {
                return self.lists.drain(..).for_each(|list| list.abandon(&self.target.queue));
            }
            std::thread::sleep(SHORT_TICK);
        }
        self.advise();
        self.lists.drain(..).for_each(|list| list.finish(&self.target.queue));
    }
}
