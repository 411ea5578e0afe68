//! The throwaway session whose stop makes the runtime list the code that it already has.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use memsampler_process::{Cgroup, Mapping, Process};

use super::JIT_FILE;
use super::code::{self, Change, CodeReporter, Method};
use super::commands::{Provider, Tracing};
use super::session::Handler;
use super::settings::Reported;
use crate::lock;
use crate::nettrace::Event;

pub(super) const PROVIDER: &str = "Microsoft-Windows-DotNETRuntimeRundown";
pub(super) const GC_SETTINGS: u32 = 10;
pub(super) const METHOD: u32 = 144;
pub(super) const COMPLETE: u32 = 146;
const MODULE: u32 = 154;

/// GC settings, modules, compiled methods, precompiled methods, and "at the end". Notably, no IL maps.
const KEYWORDS: u64 = 0x1 | 0x8 | 0x10 | 0x20 | 0x100;
/// Nothing is sent until the whole list is in the buffer. This holds more than 400,000 methods.
const MAX_BUFFER_MEGABYTES: u64 = 256;
const MIN_BUFFER_MEGABYTES: u64 = 4;

/// Machine code, with its header and padding, in a smallish method. Guessing low errs towards a warning.
const BYTES_PER_METHOD: u64 = 256;
const LONG_STALL: Duration = Duration::from_millis(500);

pub(super) fn tracing(process: &Process) -> Tracing<'static> {
    // Missing names are better than a target that is killed for our buffer.
    let room = Cgroup::tightest_of(process).and_then(|group| group.room()).unwrap_or(u64::MAX);
    Tracing {
        // A session needs a provider. Nothing has this name, so nothing in the target is switched on or off.
        providers: &[Provider { name: "memsampler-rundown", keywords: 0, level: 1, events: &[] }],
        stacks: false,
        buffer_megabytes: ((room / 2) >> 20).clamp(MIN_BUFFER_MEGABYTES, MAX_BUFFER_MEGABYTES) as u32,
        rundown_keywords: KEYWORDS,
    }
}

/// What a rundown will cost the target, judged from outside.
pub(super) struct Estimate {
    methods: u64,
    pub stall: Duration,
    memory: u64,
}

impl Estimate {
    pub fn of(process: &Process, major_version: u32) -> Self {
        let mappings = process.maps().unwrap_or_default();
        let compiled =
            mappings.iter().filter(|map| map.executable && (map.is_anonymous() || map.file_name() == JIT_FILE));
        Self::for_code(compiled.map(Mapping::size).sum(), major_version)
    }

    fn for_code(bytes: u64, major_version: u32) -> Self {
        let methods = bytes / BYTES_PER_METHOD;
        // Fitted to measurements. Before .NET 9 the IL maps cannot be left out. The runtime builds a debugger record
        // for each, which it keeps, and each record takes longer the more there are.
        let (nanoseconds, bytes) = if major_version < 9 { (14_000 + methods / 8, 1200) } else { (3_300, 420) };
        Self {
            methods,
            stall: Duration::from_nanos(methods.saturating_mul(nanoseconds)),
            memory: methods.saturating_mul(bytes),
        }
    }

    /// `Some` if the user should have the chance to back out.
    pub fn warning(&self, notice: Duration) -> Option<String> {
        (self.stall >= LONG_STALL).then(|| {
            format!(
                "asking .NET to name about {},000 compiled methods will stall its JIT for about {:.1} s and take about \
                 {} MB in the target; to avoid that, press Ctrl-C within {} s and use --rundown off",
                self.methods / 1000,
                self.stall.as_secs_f64(),
                self.memory >> 20,
                notice.as_secs(),
            )
        })
    }
}

/// What a rundown has sent so far.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Summary {
    pub methods: u64,
    pub lost: u64,
    pub is_complete: bool,
    pub settings: Option<Reported>,
}

pub(super) struct Listing {
    pub reporter: Arc<CodeReporter>,
    pub summary: Arc<Mutex<Summary>>,
}

impl Listing {
    fn decode(&self, id: u32, payload: &[u8]) -> Option<()> {
        match id {
            METHOD => {
                self.reporter.listed(Method::decode(payload, 0)?);
                lock(&self.summary).methods += 1;
            }
            MODULE => {
                let (id, is_dynamic) = code::decode_module(payload)?;
                self.reporter.changed(Change::Module { id, is_dynamic });
            }
            GC_SETTINGS => lock(&self.summary).settings = Reported::decode(payload),
            COMPLETE => lock(&self.summary).is_complete = true,
            _ => {}
        }
        Some(())
    }
}

impl Handler for Listing {
    fn event(&mut self, event: &Event, _time: u64, _pointer_size: usize) {
        if event.metadata.provider == PROVIDER && self.decode(event.metadata.event_id, event.payload).is_none() {
            self.lost(1);
        }
    }

    fn lost(&mut self, events: u64) {
        let mut summary = lock(&self.summary);
        summary.lost = summary.lost.saturating_add(events);
        self.reporter.lost(events);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn warns_only_of_a_long_stall() {
        let warning = |megabytes: u64, version| Estimate::for_code(megabytes << 20, version).warning(Duration::ZERO);
        assert!(warning(1, 8).is_none() && warning(10, 10).is_none());
        assert!(warning(10, 8).is_some() && warning(50, 10).unwrap().contains("--rundown off"));
    }
}
