//! What a trace of the whole system, as from `dotnet-trace collect-linux`, says about a process and its code.
//!
//! The events are defined in `UniversalProviders.md`, in <https://github.com/microsoft/perfview>.

use memsampler_facts::RangeMap;
use memsampler_facts::runtime::RuntimeFact;
use memsampler_facts::text::{printable, shortened};

use crate::api::cursor::Cursor;
use crate::api::names::Name;
use crate::api::queue::Queue;
use crate::dotnet::locate;
use crate::dotnet::names;
use crate::dotnet::nettrace::Event;

pub(super) const PROVIDER: &str = "Universal.System";
/// CPU samples and context switches.
pub(super) const SAMPLE_PROVIDER: &str = "Universal.Events";

/// The kernel has the upper half of all addresses.
const KERNEL_START: u64 = 1 << 63;
const MAX_RANGES: usize = 1 << 18;

/// Tracks where the process has native code. The stacks in a trace of the whole system come from the kernel and have
/// every frame, while those in the runtime's own traces have only managed frames.
#[derive(Default)]
pub(super) struct SystemEvents {
    /// The ranges of native code. Empty in a trace that the runtime wrote itself.
    pub native_code: RangeMap<()>,
}

/// The name of the event's process, if the event announces a new or existing process.
pub(super) fn process_name(event: &Event) -> Option<String> {
    if event.metadata.provider != PROVIDER || !matches!(&*event.metadata.name, "ExistingProcess" | "ProcessCreate") {
        return None;
    }
    let mut fields = Cursor::new(event.payload);
    let _pid_in_namespace = fields.varint()?;
    fields.short_utf8().map(printable)
}

/// Managed code is in assemblies, in anonymous memory, and in the memory file that the JIT maps twice.
fn may_be_managed(path: &str) -> bool {
    let is_assembly = path.ends_with(".dll") || path.ends_with(".exe");
    is_assembly || path.is_empty() || ["//anon", "/memfd:", "["].iter().any(|start| path.starts_with(start))
}

impl SystemEvents {
    pub fn event(&mut self, event: &Event, time: u64, queue: &Queue) {
        let mut fields = Cursor::new(event.payload);
        let read = match &*event.metadata.name {
            "ProcessMapping" | "ProcessSymbol" if self.native_code.len() >= MAX_RANGES => None,
            "ProcessMapping" => self.add_mapping(&mut fields, queue),
            "ProcessSymbol" => self.add_symbol(&mut fields, time, queue),
            _ => Some(()),
        };
        if read.is_none() {
            queue.count_lost(1);
        }
    }

    fn add_mapping(&mut self, fields: &mut Cursor, queue: &Queue) -> Option<()> {
        let _id = fields.varint()?;
        let range = Some(fields.varint()?..fields.varint()?).filter(|range| range.start <= range.end)?;
        let _offset = fields.varint()?;
        let path = fields.short_utf8()?;
        if self.native_code.is_empty() {
            self.native_code.insert(KERNEL_START..u64::MAX, ());
            // The tracer gives an event without a stack the one address 0.
            self.native_code.insert(0..1, ());
        }
        if may_be_managed(&path) && range.start < KERNEL_START {
            self.native_code.take(&range);
        } else {
            self.native_code.insert(range, ());
        }
        if let Some(version) = locate::version_in_path(&path).filter(|_| path.ends_with("/libcoreclr.so")) {
            queue.push(RuntimeFact::Identified(printable(format!(".NET {version}"))));
        }
        Some(())
    }

    /// Managed methods are spelled as in a perf map, which is where the tracer has them from.
    fn add_symbol(&mut self, fields: &mut Cursor, time: u64, queue: &Queue) -> Option<()> {
        let _id = fields.varint()?;
        let _mapping = fields.varint()?;
        let start = fields.varint()?;
        let end = fields.varint()?;
        let text = shortened(fields.short_utf8()?);
        let name = match names::perf_map_entry(&text) {
            Some(name) => name,
            None if self.native_code.get(start).is_some() => return Some(()),
            None => Name::function(text),
        };
        let size = end.checked_sub(start)?.try_into().ok()?;
        // A single-file application has precompiled methods inside its executable.
        self.native_code.take(&(start..end));
        queue.push(RuntimeFact::CodeLoaded(name.into_code(time, start, Some(size))));
        Some(())
    }
}
