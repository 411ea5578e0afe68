//! Reports which runtime it is, and how it is set up.

use memsampler_facts::runtime::RuntimeFact;
use memsampler_facts::text::printable;

use super::settings::{Reported, Settings};
use crate::api::poller::Target;

pub(super) struct Identity {
    target: Target,
    /// `Some` once .NET has been found, and empty while its version is unknown.
    version: Option<String>,
    /// Read once, and kept in case the rundown ends after the process has.
    settings: Option<Settings>,
    /// The settings that have been reported so far.
    listed: Vec<(&'static str, String)>,
}

impl Identity {
    pub fn new(target: Target) -> Self {
        Self { target, version: None, settings: None, listed: Vec::new() }
    }

    pub fn identify(&mut self, version: String) {
        let version = printable(version);
        if self.version.as_ref().is_none_or(|known| *known != version && !version.is_empty()) {
            self.target.queue.push(RuntimeFact::Identified(name(&version)));
            self.version = Some(version);
        }
    }

    /// The runtime's major version, or 0 if it is unknown.
    pub fn major_version(&self) -> u32 {
        self.version.as_deref().map_or(0, major_version)
    }

    /// Reports every setting the first time, and afterwards those that the rundown corrects or takes back.
    pub fn report_settings(&mut self, reported: Option<Reported>) {
        if !self.target.options.collections || (reported.is_none() && self.settings.is_some()) {
            return;
        }
        let major_version = self.major_version();
        let settings = self.settings.get_or_insert_with(|| Settings::read(&self.target.process, major_version));
        let new = settings.list(reported);
        let gone = self.listed.iter().filter(|(old, _)| new.iter().all(|(key, _)| key != old));
        let changed = new.iter().filter(|setting| !self.listed.contains(setting)).cloned();
        for (key, value) in gone.map(|&(key, _)| (key, String::new())).chain(changed) {
            self.target.queue.push(RuntimeFact::Setting(key.to_owned(), value));
        }
        self.listed = new;
    }
}

/// Formats the runtime's name, such as `.NET 8.0.15`.
pub(super) fn name(version: &str) -> String {
    format!(".NET {version}").trim_end().to_owned()
}

/// Parses the major version, or returns 0 if there is none.
pub(super) fn major_version(version: &str) -> u32 {
    version.split('.').next().and_then(|major| major.parse().ok()).unwrap_or(0)
}
