//! Reports which runtime it is, and how it is set up.

use memsampler_facts::runtime::RuntimeFact;

use super::settings::{Reported, Settings};
use crate::runtime::Target;

pub(super) struct Identity {
    target: Target,
    /// `Some` once .NET has been found, and empty while its version is unknown.
    version: Option<String>,
    /// Read once, and kept in case the rundown ends after the process has.
    settings: Option<Settings>,
}

impl Identity {
    pub fn new(target: Target) -> Self {
        Self { target, version: None, settings: None }
    }

    pub fn identify(&mut self, version: String) {
        let version = crate::printable(version);
        if self.version.as_ref().is_none_or(|known| *known != version && !version.is_empty()) {
            self.target.queue.push(RuntimeFact::Identified(format!(".NET {version}").trim_end().to_owned()));
            self.version = Some(version);
        }
    }

    /// 0 if unknown.
    pub fn major_version(&self) -> u32 {
        self.version.as_ref().and_then(|version| version.split('.').next()?.parse().ok()).unwrap_or(0)
    }

    /// Reports every setting the first time, and afterwards those that the rundown corrects.
    pub fn report_settings(&mut self, reported: Option<Reported>) {
        if !self.target.options.collections {
            return;
        }
        let known = self.settings.as_ref().map(|settings| settings.list(None));
        let major_version = self.major_version();
        let settings = self.settings.get_or_insert_with(|| Settings::read(&self.target.process, major_version));
        for setting in settings.list(reported) {
            if !known.as_ref().is_some_and(|known| known.contains(&setting)) {
                self.target.queue.push(RuntimeFact::Setting(setting.0.to_owned(), setting.1));
            }
        }
    }
}
