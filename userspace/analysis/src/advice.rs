//! Chooses advice from the runtimes' descriptors, and words the commands that would show more.

use memsampler_facts::units;

use crate::culprit::Attribution;
use crate::descriptors::{self, Advice, Condition, Tip};
use crate::frames;
use crate::view::View;

/// What a finding is about, as far as the choice of advice goes.
#[derive(Default)]
pub(crate) struct Clues<'a> {
    pub(crate) stacks: Vec<u32>,
    /// The steps of the holder, and the type.
    pub(crate) names: Vec<&'a str>,
}

impl View<'_> {
    /// The descriptor of the recording's runtime, which is empty for a native program.
    pub(crate) fn runtime(&self) -> &'static Advice {
        let by_heap = || descriptors::advice_of(&self.ledgers().last()?.gc_heaps.first()?.runtime);
        let by_format = || {
            let is_its = |advice: &&Advice| {
                advice.trace_format.is_some_and(|format| format.name == self.recording.header.imported_from)
            };
            descriptors::runtimes().map(|(_, advice)| advice).find(is_its)
        };
        descriptors::advice_of(&self.record.process.runtime)
            .or_else(by_heap)
            .or_else(by_format)
            .unwrap_or(&Advice::NONE)
    }

    /// The first of `tips` that applies.
    pub(crate) fn tip(&self, tips: &[Tip], clues: &Clues<'_>) -> Option<&'static str> {
        let attributions = || clues.stacks.iter().map(|&stack| Attribution::of(self.tables, stack));
        let applies = |tip: &&Tip| match tip.when {
            Condition::Always => true,
            Condition::Involves(parts) => {
                clues.names.iter().any(|name| parts.iter().any(|part| name.contains(part)))
                    || attributions().any(|attribution| attribution.involves(parts))
            }
            Condition::Managed => attributions().any(|attribution| attribution.is_managed()),
        };
        tips.iter().find(applies).map(|tip| tip.text)
    }

    /// The advice of the runtime that allocated at `stack` for its own work, if one did.
    pub(crate) fn own_work_advice(&self, stack: u32) -> Option<&'static str> {
        let mut working = descriptors::runtimes().filter(|(own, _)| frames::is_work_of(own, self.tables, stack));
        working.find_map(|(_, advice)| advice.own_work)
    }

    /// The growth that may be a warm-up, which is `usual` unless the runtime is starting and is known to need more.
    pub(crate) fn warm_up_bytes(&self, usual: i64) -> i64 {
        self.runtime().warm_up.filter(|_| self.is_cold_start()).map_or(usual, |warm_up| warm_up.bytes)
    }

    /// A sentence, with a space before it, if the cgroup has a limit that `rate` bytes a second will reach.
    pub(crate) fn limit_ahead(&self, rate: f64) -> String {
        let left = self.time_to_limit(rate).map(units::time);
        left.map(|left| format!(" At this rate the cgroup's limit is {left} away.")).unwrap_or_default()
    }

    /// What to give `--pid`. A core's pid is gone, or belongs to another process by now.
    fn pid_argument(&self) -> String {
        if self.is_from_core() { "PID".to_owned() } else { self.record.process.pid.to_string() }
    }

    pub(crate) fn record_command(&self, time: &str) -> String {
        format!("sudo memsampler --pid {} --duration {time}", self.pid_argument())
    }

    pub(crate) fn malloc_command(&self, mode: &str, time: &str) -> String {
        format!("sudo memsampler --pid {} --malloc {mode} --duration {time}", self.pid_argument())
    }

    pub(crate) fn heap_command(&self) -> String {
        format!("sudo memsampler heap --pid {}", self.pid_argument())
    }

    /// The cheapest command that sees every free.
    pub(crate) fn proof_command(&self) -> String {
        if self.setting("--alloc-fn").is_some() {
            return format!("{} and the same --alloc-fn", self.malloc_command("probe", "15s"));
        }
        // The shim cannot wrap an allocator that is linked into its callers.
        let is_linked_in = self.ledgers().last().is_some_and(|ledger| ledger.has_linked_in_allocator);
        if is_linked_in { self.malloc_command("probe", "15s") } else { self.malloc_command("shim", "5m") }
    }
}
