//! The throwaway session whose stop makes the runtime list the code that it already has.

mod schedule;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use memsampler_process::{Mapping, Process};

use super::buffer::Room;
use super::code::{CodeReporter, IL_MAP_KEYWORD, IlMap, Method, Module};
use super::commands::{Provider, Tracing};
use super::session::Handler;
use super::settings::Reported;
use super::{GC_KEYWORD, JIT_FILE};
use crate::lock;
use crate::nettrace::Event;
pub(super) use schedule::Rundown;

pub(super) const PROVIDER: &str = "Microsoft-Windows-DotNETRuntimeRundown";
pub(super) const GC_SETTINGS: u32 = 10;
pub(super) const METHOD: u32 = 144;
pub(super) const COMPLETE: u32 = 146;
const IL_MAP: u32 = 150;
const MODULE: u32 = 154;

/// GC settings, modules, compiled methods, precompiled methods, and "at the end".
const KEYWORDS: u64 = GC_KEYWORD | 0x8 | 0x10 | 0x20 | 0x100;

/// Machine code, with its header and padding, in a smallish method. Guessing low errs towards a warning.
const BYTES_PER_METHOD: u64 = 256;
const LONG_STALL: Duration = Duration::from_millis(500);

const NO_MAPS: &str = ".NET methods compiled before the attach have no line numbers: listing them would stall \
                                  the JIT too long, or take too much of the target's memory; start the program under \
                                  memsampler to get them";

fn tracing(process: &Process, with_maps: bool) -> Tracing<'static> {
    Tracing {
        // A session needs a provider. Nothing has this name, so nothing in the target is switched on or off.
        providers: &[Provider { name: "memsampler-rundown", keywords: 0, level: 1, events: &[] }],
        stacks: false,
        buffer_megabytes: Room::of(process).rundown_megabytes(),
        rundown_keywords: KEYWORDS | if with_maps { IL_MAP_KEYWORD } else { 0 },
    }
}

/// What a rundown will cost the target, judged from outside.
struct Estimate {
    methods: u64,
    pub stall: Duration,
    memory: u64,
    /// Whether it lists the IL maps, without which its methods have no lines.
    pub has_maps: bool,
}

impl Estimate {
    pub fn of(process: &Process, major_version: u32, wants_maps: bool) -> Self {
        let mappings = process.maps().unwrap_or_default();
        let compiled =
            mappings.iter().filter(|map| map.executable && (map.is_anonymous() || map.file_name() == JIT_FILE));
        let room_for_maps = if wants_maps { u64::from(Room::of(process).rundown_megabytes()) << 20 } else { 0 };
        Self::for_code(compiled.map(Mapping::size).sum(), major_version, room_for_maps)
    }

    /// Lines are worth neither a long stall nor names that do not fit the buffer.
    fn for_code(bytes: u64, major_version: u32, room_for_maps: u64) -> Self {
        let methods = bytes / BYTES_PER_METHOD;
        let estimate = |has_maps| {
            // Fitted to measurements on .NET 8 and 10. The older builds a debugger record for each map, which it keeps,
            // and each record takes longer the more there are. .NET 9 is taken to do the same.
            let (nanoseconds, bytes) = match (has_maps, major_version) {
                (false, _) => (3_300, 420),
                (true, 10..) => (4_200, 560),
                (true, _) => (14_000 + methods / 8, 1200),
            };
            let stall = Duration::from_nanos(methods.saturating_mul(nanoseconds));
            Self { methods, stall, memory: methods.saturating_mul(bytes), has_maps }
        };
        let with_maps = estimate(true);
        let is_cheap = with_maps.stall < LONG_STALL && with_maps.memory < room_for_maps;
        // Before .NET 9 the maps cannot be left out.
        if is_cheap || major_version < 9 { with_maps } else { estimate(false) }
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
            IL_MAP => self.reporter.map_listed(IlMap::decode(payload)?),
            MODULE => self.reporter.module_listed(Module::decode(payload)?),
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
        let warning = |megabytes: u64, version| Estimate::for_code(megabytes << 20, version, 0).warning(Duration::ZERO);
        assert!(warning(1, 8).is_none() && warning(10, 10).is_none());
        assert!(warning(10, 8).is_some() && warning(50, 10).unwrap().contains("--rundown off"));
    }

    #[test]
    fn lists_maps_only_where_they_are_cheap_or_cannot_be_left_out() {
        let has_maps =
            |megabytes: u64, version, room: u64| Estimate::for_code(megabytes << 20, version, room << 20).has_maps;
        assert!(has_maps(10, 10, 256) && has_maps(1, 9, 256) && has_maps(50, 8, 0));
        assert!(!has_maps(10, 10, 0) && !has_maps(10, 10, 16) && !has_maps(50, 10, 256) && !has_maps(10, 9, 256));
    }
}
