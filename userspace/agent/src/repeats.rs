//! Keeps a warning that applies to many processes from filling the log.

use std::collections::HashMap;
use std::time::{Duration, Instant};

/// For how many processes one warning is logged in each period.
const MAX_REPEATS: u32 = 3;
const PERIOD: Duration = Duration::from_secs(3600);
/// Further warnings are left to the log's own rate limit.
const MAX_WARNINGS: usize = 256;

pub(crate) struct Repeats {
    counts: HashMap<String, u32>,
    since: Instant,
}

impl Repeats {
    pub(crate) fn new(now: Instant) -> Self {
        Self { counts: HashMap::new(), since: now }
    }

    /// What to log for one more process with this warning, if anything.
    pub(crate) fn admit(&mut self, warning: &str, now: Instant) -> Option<String> {
        if now.duration_since(self.since) >= PERIOD {
            *self = Self::new(now);
        }
        if self.counts.len() >= MAX_WARNINGS && !self.counts.contains_key(warning) {
            return Some(warning.to_owned());
        }
        let count = self.counts.entry(warning.to_owned()).or_default();
        *count = count.saturating_add(1);
        match *count {
            ..MAX_REPEATS => Some(warning.to_owned()),
            MAX_REPEATS => Some(format!("{warning} (not logged for further processes this hour)")),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_warning_is_logged_for_a_few_processes_in_each_hour() {
        let start = Instant::now();
        let mut repeats = Repeats::new(start);
        let lines: Vec<String> = (0..100).filter_map(|_| repeats.admit("busy", start)).collect();
        assert_eq!(lines, ["busy", "busy", "busy (not logged for further processes this hour)"]);
        assert!(repeats.admit("other", start).is_some() && repeats.admit("busy", start + PERIOD).is_some());
    }
}
