//! `--fail-on-leak` with `-- COMMAND`: checks each process that the command starts for leaks.

use std::collections::HashMap;

use anyhow::Result;
use memsampler_analysis::{LeakCheck, Query, View};
use memsampler_facts::units::{plural, size};
use memsampler_recording::{Chunk, Recording, Writer};
use memsampler_session::{FleetSink, MemberId, Unseen};

use super::recorder::MAX_IN_MEMORY;

/// A process with its verdict.
pub(super) struct CheckedProcess {
    pub(super) recording: Recording,
    pub(super) verdict: LeakCheck,
    /// Whether it is a descendant, as opposed to the command itself.
    pub(super) is_descendant: bool,
}

/// Takes the descendants' recordings, and keeps only the one with the worst verdict.
pub(super) struct LeakChecker {
    query: Query,
    limit: u64,
    unfinished: HashMap<MemberId, Writer<Vec<u8>>>,
    count: u64,
    worst: Option<CheckedProcess>,
    /// Why a recording could not be judged at all.
    failure: Option<String>,
}

impl LeakChecker {
    pub(super) fn new(query: &Query, limit: u64) -> Self {
        // The metric is cleared, so that a descendant which lacks it still gets a verdict.
        let query = Query { metric: None, ..query.clone() };
        Self { query, limit, unfinished: HashMap::new(), count: 0, worst: None, failure: None }
    }

    /// Gives one process its verdict. Its children get verdicts of their own, so they do not count as a gap in its
    /// recording.
    fn check(&self, mut recording: Recording) -> Result<CheckedProcess> {
        for record in recording.processes.values_mut() {
            record.quality.forks = 0;
            record.quality.children = 0;
        }
        let verdict = View::new(&recording, &self.query)?.leak_check(self.limit);
        Ok(CheckedProcess { recording, verdict, is_descendant: true })
    }

    fn add(&mut self, id: MemberId, chunk: &Chunk) -> Result<()> {
        let mut writer = self.unfinished.remove(&id).map_or_else(|| Writer::new(Vec::new()), Ok)?;
        // A recording that is cut short cannot pass.
        if writer.output().len() < MAX_IN_MEMORY {
            writer.write(chunk)?;
        }
        if !matches!(chunk, Chunk::End(_)) {
            self.unfinished.insert(id, writer);
            return Ok(());
        }
        let checked = self.check(Recording::read(&writer.output()[..])?)?;
        self.count += 1;
        if checked.verdict.severity() > self.worst.as_ref().map_or(0, |worst| worst.verdict.severity()) {
            self.worst = Some(checked);
        }
        Ok(())
    }

    /// The process that decides the run's verdict. `command` is the command's own recording.
    pub(super) fn conclude(mut self, command: Recording, unseen: &Unseen) -> Result<CheckedProcess> {
        let command = self.check(command)?;
        if let Some(worst) = self.worst.take().filter(|worst| worst.verdict.severity() > command.verdict.severity()) {
            let name = worst.recording.processes.values().next().map(|record| &record.process);
            let name = name.map(|process| format!("{} (pid {})", process.comm, process.pid)).unwrap_or_default();
            let verdict = worst.verdict.reworded(|reason| format!("in {name}, which the command started, {reason}"));
            return Ok(CheckedProcess { verdict, ..worst });
        }
        let verdict = match command.verdict.unless_missed(self.coverage_gap(unseen)) {
            LeakCheck::Passed(reason) if self.count > 0 => {
                LeakCheck::Passed(format!("{reason}; the command's {} passed too", plural(self.count, "descendant")))
            }
            verdict => verdict,
        };
        Ok(CheckedProcess { verdict, is_descendant: false, ..command })
    }

    /// Why a descendant's leak could have been missed.
    fn coverage_gap(&self, unseen: &Unseen) -> Option<String> {
        let Unseen { unwatched, still_running } = unseen;
        if let Some(pid) = still_running.first() {
            Some(format!("pid {pid}, which the command started, still runs; have the command wait for it"))
        } else if unwatched.bytes > self.limit / 2 {
            let mapped = size(unwatched.bytes);
            Some(format!("pid {} mapped {mapped} while it could not be probed; run it as the command", unwatched.pid))
        } else if unwatched.lost_processes > 0 || !self.unfinished.is_empty() {
            Some("the command ran more processes at once than could be followed; run fewer side by side".to_owned())
        } else {
            self.failure.clone()
        }
    }
}

impl FleetSink for LeakChecker {
    fn chunk(&mut self, id: MemberId, chunk: Chunk) {
        if let Err(error) = self.add(id, &chunk) {
            self.failure = Some(format!("a process that the command started could not be judged: {error:#}"));
        }
    }

    /// A recording keeps its own warnings, and they are shown if it decides the verdict.
    fn warning(&mut self, _id: MemberId, _message: &str) {}

    /// The kernel side goes on measuring a process that is not followed, and [`Self::coverage_gap`] goes by that.
    fn failed(&mut self, _id: MemberId, _error: anyhow::Error) {}
}
