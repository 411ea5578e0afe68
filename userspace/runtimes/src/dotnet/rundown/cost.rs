//! What a rundown will cost the target, and whether the target can afford it.
//!
//! The figures are about twice what was measured on .NET 8 and 10, with real and with generated methods.

use std::time::Duration;

use memsampler_facts::units::{count, size, time};
use memsampler_process::Process;

use super::methods::MethodCount;
use crate::api::options::RundownPolicy;
use crate::dotnet::memory_plan::MemoryPlan;

/// The longest acceptable stall of the JIT, which cannot compile any method while the runtime lists them.
const LONGEST_STALL: Duration = Duration::from_millis(250);
/// Nothing is sent until the whole list is in the buffer.
const BUFFER_BYTES_PER_METHOD: u64 = 1000;
const SMALLEST_BUFFER: u64 = 1 << 20;
/// Before .NET 10, listing a method's IL map builds a debugger record, which stays for the rest of the process's life.
const RECORD_BYTES: u64 = 1500;

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Estimate {
    methods: MethodCount,
    pub stall: Duration,
    pub buffer: u64,
    kept: u64,
    /// Whether it lists the IL maps, without which its methods have no lines.
    pub has_maps: bool,
}

impl Estimate {
    /// `cores` is the process's CPU quota, up to 1.
    fn new(methods: MethodCount, major_version: u32, wants_maps: bool, cores: f64) -> Self {
        // Before .NET 9 the maps cannot be left out.
        let has_maps = wants_maps || major_version < 9;
        let (nanoseconds_each, kept_each) = match (has_maps, major_version) {
            (false, _) => (6_000, 0),
            (true, 10..) => (8_000, 0),
            // Each record takes longer, the more there are. .NET 9 is taken to be like 8.
            (true, _) => (14_000 + methods.compiled / 3, RECORD_BYTES),
        };
        let nanoseconds = methods.compiled as f64 * nanoseconds_each as f64 + methods.precompiled as f64 * 8_000.0;
        Self {
            methods,
            stall: Duration::from_nanos((nanoseconds / cores) as u64),
            buffer: SMALLEST_BUFFER + (methods.compiled + methods.precompiled).saturating_mul(BUFFER_BYTES_PER_METHOD),
            kept: methods.compiled.saturating_mul(kept_each),
            has_maps,
        }
    }

    /// The rundown to ask for, or why there is none.
    pub fn choose(
        process: &Process,
        major_version: u32,
        wants_maps: bool,
        policy: RundownPolicy,
        plan: &MemoryPlan,
    ) -> Result<Self, String> {
        let methods = MethodCount::of(process).map_err(|error| format!("they cannot be counted ({error})"))?;
        let cores = process.cpu_quota().map_or(1.0, |cores| cores.clamp(0.001, 1.0));
        let estimate = |wants_maps| Self::new(methods, major_version, wants_maps, cores);
        let whole = estimate(wants_maps);
        if policy == RundownPolicy::On || whole.why_unsafe(plan).is_none() {
            return Ok(whole);
        }
        // Lines are worth less than names.
        let names_only = estimate(false);
        names_only.why_unsafe(plan).map_or(Ok(names_only), Err)
    }

    /// The most memory that the process holds for the rundown at one time.
    pub fn memory(&self) -> u64 {
        self.buffer.saturating_add(self.kept)
    }

    /// Explains why the rundown would cost the target too much, or returns `None` if it would not.
    pub fn why_unsafe(&self, plan: &MemoryPlan) -> Option<String> {
        let listing = format!("listing about {} methods", count(self.methods.compiled + self.methods.precompiled));
        if self.memory() > plan.spare() {
            Some(format!("{listing} could take {} in the process, but {}", size(self.memory()), plan.headroom))
        } else if self.stall > LONGEST_STALL {
            let [stall, limit] = [self.stall, LONGEST_STALL].map(|duration| time(duration.as_nanos() as u64));
            let memory = size(self.memory());
            Some(format!("{listing} could take {memory} and stall the JIT for {stall}, where the limit is {limit}"))
        } else {
            None
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn estimate(compiled: u64, major_version: u32, cores: f64) -> Estimate {
        Estimate::new(MethodCount { compiled, precompiled: 0 }, major_version, false, cores)
    }

    #[test]
    fn it_is_above_what_was_measured() {
        // Methods, version, the stall in milliseconds, and the peak in MB.
        let measured = [(6_770, 8, 51, 8), (25_000, 8, 233, 19), (200_000, 8, 14_800, 240), (200_000, 10, 630, 84)];
        for (methods, version, milliseconds, megabytes) in measured {
            let estimate = estimate(methods, version, 1.0);
            assert!(estimate.stall >= Duration::from_millis(milliseconds) && estimate.memory() >= megabytes << 20);
        }
    }

    #[test]
    fn a_cpu_quota_stretches_the_stall() {
        assert!(estimate(3000, 8, 1.0).stall < LONGEST_STALL && estimate(3000, 8, 0.1).stall > LONGEST_STALL);
    }

    #[test]
    fn only_dotnet_9_and_later_can_leave_the_maps_out() {
        assert_eq!([8, 9, 10].map(|version| estimate(1, version, 1.0).has_maps), [true, false, false]);
    }
}
