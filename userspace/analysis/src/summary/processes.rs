//! The table of a service's processes.

use super::text::clean;
use crate::service::{Member, ServiceView};

/// One of several processes. Sizes are bytes.
#[derive(Debug, Clone)]
pub struct ProcessRow {
    /// Its pid.
    pub pid: u32,
    /// Its parent's.
    pub parent: u32,
    /// Its name.
    pub comm: String,
    /// Its RSS.
    pub resident: u64,
    /// How that has changed.
    pub change: i64,
    /// The part that no other process maps.
    pub private: u64,
    /// Its RSS, with each page divided among the processes that map it.
    pub share: u64,
    /// How it fares, in a few words.
    pub status: String,
    /// Whether a finding names it.
    pub has_findings: bool,
}

impl ProcessRow {
    /// The rows of a service, those that matter most first.
    pub fn all_of(service: &ServiceView<'_>) -> Vec<Self> {
        service.rows().into_iter().map(Self::of).collect()
    }

    fn of(member: &Member<'_>) -> Self {
        let [resident, private, share] = member.sizes();
        Self {
            pid: member.process.pid,
            parent: member.process.parent,
            comm: clean(&member.process.comm),
            resident,
            change: member.change,
            private,
            share,
            status: member.status(),
            has_findings: !member.kinds.is_empty(),
        }
    }
}
