//! Chooses advice from the runtimes' descriptors, and words the commands that would show more.

use memsampler_facts::units;

use crate::culprit::Attribution;
use crate::descriptors::{self, Advice, Condition, GcAdvice, Tip};
use crate::frames;
use crate::view::View;

impl View<'_> {
    /// The descriptor of the recording's own runtime, without any fallback.
    pub(crate) fn runtime(&self) -> &'static Advice {
        descriptors::advice_of(&self.record.process.runtime)
    }

    /// One text of the runtime's advice, or else of the fallback's.
    pub(crate) fn advice(&self, text: fn(&Advice) -> Option<&'static str>) -> &'static str {
        text(self.runtime()).or_else(|| text(descriptors::fallback_advice())).unwrap_or_default()
    }

    /// The runtime's advice on its garbage collector, or else the fallback's.
    pub(crate) fn gc_advice(&self) -> Option<&'static GcAdvice> {
        self.runtime().gc.or(descriptors::fallback_advice().gc)
    }

    /// The first of the runtime's tips, or else of the fallback's, that applies to any of `stacks`.
    pub(crate) fn tip(&self, tips: fn(&Advice) -> &'static [Tip], stacks: &[u32]) -> Option<&'static str> {
        let attributions = || stacks.iter().map(|&stack| Attribution::of(self.tables, stack));
        let applies = |tip: &&Tip| match tip.when {
            Condition::Always => true,
            Condition::Calls(prefixes) => attributions().any(|attribution| attribution.passes_through(prefixes)),
            Condition::Managed => attributions().any(|attribution| attribution.is_managed()),
        };
        tips(self.runtime()).iter().chain(tips(descriptors::fallback_advice())).find(applies).map(|tip| tip.text)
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

    pub(crate) fn record_command(&self, time: &str) -> String {
        format!("sudo memsampler --pid {} --duration {time}", self.record.process.pid)
    }

    pub(crate) fn malloc_command(&self, mode: &str, time: &str) -> String {
        format!("sudo memsampler --pid {} --malloc {mode} --duration {time}", self.record.process.pid)
    }

    /// The commands that name the type that grows, and what holds it.
    pub(crate) fn snapshot_commands(&self) -> String {
        format!(
            "`sudo memsampler heap --pid {} -o a.msrec`, later the same with b.msrec, then `memsampler diff a.msrec b.msrec`",
            self.record.process.pid
        )
    }

    /// The cheapest command that sees every free, after a word on its cost.
    pub(crate) fn proof_command(&self) -> String {
        let is_linked_in = self.ledgers().last().is_some_and(|ledger| ledger.has_linked_in_allocator);
        let is_custom = self.setting("--alloc-fn").is_some();
        if !is_linked_in && !is_custom {
            return format!("at little cost: {}", self.malloc_command("shim", "5m"));
        }
        let command = self.malloc_command("probe", "15s");
        let same = if is_custom { ", with the same --alloc-fn" } else { "" };
        format!("at a high cost, since the shim cannot wrap this allocator: {command}{same}")
    }
}
