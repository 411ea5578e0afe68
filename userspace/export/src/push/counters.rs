//! What became of the windows for one destination.

use std::fmt;

use memsampler_facts::units;

use crate::settings::Protocol;

/// The counts for one destination. All but `waiting`, `spool_bytes` and `problem` are totals since it was configured.
#[derive(Debug, Clone, PartialEq)]
pub struct Counters {
    /// What the destination speaks.
    pub protocol: Protocol,
    /// Its URL, without secrets.
    pub destination: String,
    /// Requests that it accepted.
    pub sent: u64,
    /// The size of the requests that it accepted.
    pub sent_bytes: u64,
    /// Attempts that failed, and left their request in the spool.
    pub retries: u64,
    /// Requests that it refused for good, wholly or in part.
    pub refused: u64,
    /// Requests that were dropped because the spool was full.
    pub dropped: u64,
    /// Requests that could not be read back from the spool.
    pub damaged: u64,
    /// Windows that came faster than they could be spooled.
    pub skipped_windows: u64,
    /// Samples that alone are too large for a request.
    pub oversized_samples: u64,
    /// Labels beyond its limit.
    pub excess_labels: u64,
    /// Writes to the spool that failed.
    pub disk_errors: u64,
    /// Requests in the spool now.
    pub waiting: u64,
    /// The space that the requests in the spool take.
    pub spool_bytes: u64,
    /// Why the last attempt failed, if it did.
    pub problem: Option<String>,
}

impl Counters {
    pub(super) fn new(protocol: Protocol, destination: &str) -> Self {
        Self {
            protocol,
            destination: destination.into(),
            sent: 0,
            sent_bytes: 0,
            retries: 0,
            refused: 0,
            dropped: 0,
            damaged: 0,
            skipped_windows: 0,
            oversized_samples: 0,
            excess_labels: 0,
            disk_errors: 0,
            waiting: 0,
            spool_bytes: 0,
            problem: None,
        }
    }

    /// Returns each kind of loss: its name, the noun for what it counts, and the count.
    pub(crate) fn losses(&self) -> [(&'static str, &'static str, u64); 6] {
        [
            ("refused", "request", self.refused),
            ("dropped", "request", self.dropped),
            ("damaged", "request", self.damaged),
            ("skipped", "window", self.skipped_windows),
            ("oversized", "sample", self.oversized_samples),
            ("excess", "label", self.excess_labels),
        ]
    }
}

impl fmt::Display for Counters {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sent = units::plural(self.sent, "request");
        let size = units::size(self.sent_bytes);
        write!(f, "{} {}: sent {sent} ({size})", self.protocol.name(), self.destination)?;
        if self.waiting > 0 {
            write!(f, ", {} waiting in the spool", units::count(self.waiting))?;
        }
        for (reason, noun, count) in self.losses().into_iter().filter(|loss| loss.2 > 0) {
            write!(f, ", lost {} ({reason})", units::plural(count, noun))?;
        }
        if let Some(problem) = &self.problem {
            write!(f, "; {problem}")?;
        }
        Ok(())
    }
}
