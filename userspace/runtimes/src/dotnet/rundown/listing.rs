//! The throwaway session whose stop makes the runtime list the code that it already has.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::dotnet::code::{CodeReporter, IL_MAP_KEYWORD, IlMap, Method, Module};
use crate::dotnet::commands::{Provider, Tracing};
use crate::dotnet::nettrace::Event;
use crate::dotnet::providers::GC_KEYWORD;
use crate::dotnet::session::Handler;
use crate::dotnet::settings::Reported;

use memsampler_process::lock;

pub(crate) const PROVIDER: &str = "Microsoft-Windows-DotNETRuntimeRundown";
pub(crate) const GC_SETTINGS: u32 = 10;
pub(crate) const METHOD: u32 = 144;
pub(crate) const COMPLETE: u32 = 146;
const IL_MAP: u32 = 150;
const MODULE: u32 = 154;

/// These list the GC's settings, modules, compiled methods and precompiled methods, and do so when the session ends.
const KEYWORDS: u64 = GC_KEYWORD | 0x8 | 0x10 | 0x20 | 0x100;

/// This is short because the runtime holds EventPipe's lock while it sends the list, and one write can wait for twice
/// this long.
const WRITE_TIMEOUT: Duration = Duration::from_millis(120);

pub(super) fn tracing(buffer_megabytes: u32, with_maps: bool) -> Tracing<'static> {
    Tracing {
        // A session needs a provider. Nothing has this name, so nothing in the target is switched on or off.
        providers: &[Provider { name: "memsampler-rundown", keywords: 0, level: 1, events: &[] }],
        stacks: false,
        buffer_megabytes,
        rundown_keywords: KEYWORDS | if with_maps { IL_MAP_KEYWORD } else { 0 },
        write_timeout: WRITE_TIMEOUT,
    }
}

/// What a rundown has sent so far.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Summary {
    pub methods: u64,
    pub lost: u64,
    /// Roughly how many bytes its events took in the runtime's buffer.
    pub buffered: u64,
    pub is_complete: bool,
    pub settings: Option<Reported>,
}

pub(crate) struct Listing {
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
        /// The runtime's own record of an event, beside its payload.
        const EVENT_OVERHEAD: u64 = 96;
        lock(&self.summary).buffered += event.payload.len() as u64 + EVENT_OVERHEAD;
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
