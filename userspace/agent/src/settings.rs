//! What the agent has been asked to do.

use std::path::PathBuf;
use std::time::Duration;

use memsampler_export::{Listen, PushSettings};
use memsampler_recording::schema::Label;
use memsampler_session::Options;
use regex::Regex;

/// Everything that flags and the file can say.
#[derive(Debug, Clone)]
pub struct Settings {
    /// Which processes are followed.
    pub selection: Selection,
    /// What is recorded of each process. The overhead budget is for all of them together.
    pub options: Options,
    /// The most processes that have the probes of `--malloc auto` at once.
    pub max_probed: usize,
    /// The length of a window, in whole seconds.
    pub interval: Duration,
    /// How much is kept in memory, for findings and for an OOM kill.
    pub history: Duration,
    /// Where recordings go.
    pub output_dir: Option<PathBuf>,
    /// The bytes that the recordings may take in `output_dir`.
    pub output_size: u64,
    /// Where metrics are served.
    pub listen: Option<Listen>,
    /// Where windows are sent.
    pub push: PushSettings,
}

/// Which processes to follow. A process must match one entry of each list that is not empty.
#[derive(Debug, Clone, Default)]
pub struct Selection {
    /// The cgroups to look in, each with its descendants.
    pub cgroups: Vec<PathBuf>,
    /// Patterns that are matched anywhere in the process's name or its program's.
    pub names: Vec<Regex>,
    /// Names from [`memsampler_runtimes::detect::labels`].
    pub runtimes: Vec<&'static str>,
    /// Younger processes are left alone.
    pub min_age: Duration,
    /// The most processes that are followed at once.
    pub max_processes: usize,
    /// Labels for every process, which replace any that were found with the same key.
    pub labels: Vec<Label>,
}

impl Selection {
    /// Returns a description such as `processes in /system.slice whose runtime is dotnet`.
    pub fn describe(&self) -> String {
        fn clause(start: &str, entries: impl Iterator<Item = String>) -> String {
            let entries = entries.collect::<Vec<_>>().join(" or ");
            if entries.is_empty() { entries } else { format!(" {start} {entries}") }
        }
        let place = clause("in", self.cgroups.iter().map(|path| path.display().to_string()));
        let name = clause("named", self.names.iter().map(|name| format!("/{name}/")));
        let runtime = clause("whose runtime is", self.runtimes.iter().map(|name| name.to_string()));
        format!("processes{}{name}{runtime}", if place.is_empty() { " of the whole host" } else { &place })
    }
}
