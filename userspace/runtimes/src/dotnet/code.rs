//! The live session that names code as it comes and goes.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use memsampler_facts::runtime::{Code, RuntimeFact};

use super::commands::{Provider, Tracing};
use super::order::TimeOrder;
use super::session::Handler;
use super::{RUNTIME_PROVIDER, names};
use crate::cursor::Cursor;
use crate::lock;
use crate::nettrace::Event;
use crate::queue::Queue;

pub(super) const METHOD_LOAD: u32 = 143;
pub(super) const METHOD_UNLOAD: u32 = 144;
const MODULE_LOAD: u32 = 152;
const MODULE_UNLOAD: u32 = 153;
pub(super) const READY_TO_RUN_ENTRY: u32 = 159;

const LOADER_KEYWORD: u64 = 0x8;
const JIT_KEYWORD: u64 = 0x10;
const READY_TO_RUN_KEYWORD: u64 = 0x20_0000_0000;
const MODULE_IS_DYNAMIC: u32 = 0x4;

const MAX_CHANGES_DURING_RUNDOWN: usize = 1 << 19;
/// Beyond this, further emitted assemblies are named but not marked as dynamic.
const MAX_DYNAMIC_MODULES: usize = 1 << 18;

pub(super) const TRACING: Tracing = Tracing {
    providers: &[Provider {
        name: RUNTIME_PROVIDER,
        keywords: LOADER_KEYWORD | JIT_KEYWORD | READY_TO_RUN_KEYWORD,
        // Below this level the events have no names.
        level: 5,
        events: &[METHOD_LOAD, METHOD_UNLOAD, MODULE_LOAD, MODULE_UNLOAD, READY_TO_RUN_ENTRY],
    }],
    stacks: false,
    buffer_megabytes: 16,
    rundown_keywords: 0,
};

/// A method event of the live session or of the rundown, which share a layout.
pub(super) struct Method {
    module: u64,
    code: Code,
}

impl Method {
    pub fn decode(payload: &[u8], time: u64) -> Option<Self> {
        let mut fields = Cursor::new(payload);
        let (_method, module, start, size) = (fields.u64()?, fields.u64()?, fields.u64()?, fields.u32()?);
        let (_token, _flags) = (fields.u32()?, fields.u32()?);
        let name = names::method(&fields.string()?, &fields.string()?, &fields.string()?);
        Some(Self { module, code: name.into_code(time, start, Some(size)) })
    }
}

/// A module's id, and whether the program emitted it.
pub(super) fn decode_module(payload: &[u8]) -> Option<(u64, bool)> {
    let mut fields = Cursor::new(payload);
    let (module, _assembly, flags) = (fields.u64()?, fields.u64()?, fields.u32()?);
    Some((module, flags & MODULE_IS_DYNAMIC != 0))
}

pub(super) enum Change {
    Loaded(Method),
    Unloaded(Method),
    /// Precompiled code was used for the first time.
    Entered(Code),
    Module {
        id: u64,
        is_dynamic: bool,
    },
}

/// Merges the live session and the rundown, which arrive on different threads.
pub(super) struct CodeReporter {
    queue: Arc<Queue>,
    state: Mutex<State>,
}

struct State {
    /// Until the rundown is over, the addresses about which the live session has newer knowledge.
    changed: Option<HashSet<u64>>,
    dynamic_modules: HashSet<u64>,
}

impl CodeReporter {
    pub fn new(queue: Arc<Queue>, expects_rundown: bool) -> Self {
        let state = State { changed: expects_rundown.then(HashSet::new), dynamic_modules: HashSet::new() };
        Self { queue, state: Mutex::new(state) }
    }

    /// Reports a method of the rundown, unless that would bring back one that has since been unloaded.
    pub fn listed(&self, method: Method) {
        let state = lock(&self.state);
        if !state.changed.as_ref().is_some_and(|changed| changed.contains(&method.code.start)) {
            self.queue.push(RuntimeFact::CodeLoaded(method.code));
        }
    }

    pub fn end_rundown(&self) {
        lock(&self.state).changed = None;
    }

    pub fn changed(&self, change: Change) {
        let mut state = lock(&self.state);
        match change {
            Change::Loaded(Method { module, mut code }) => {
                self.note(&mut state, code.start);
                code.is_dynamic |= !code.is_stub && state.dynamic_modules.contains(&module);
                self.queue.push(RuntimeFact::CodeLoaded(code));
            }
            Change::Unloaded(Method { code, .. }) => {
                let (time, start) = (code.time, code.start);
                // The rundown will not name it now, and earlier samples may need the name.
                if self.note(&mut state, start) {
                    self.queue.push(RuntimeFact::CodeLoaded(Code { time: 0, ..code }));
                }
                self.queue.push(RuntimeFact::CodeUnloaded { time, start });
            }
            // The address is 0 when the method has no precompiled code.
            Change::Entered(Code { start: 0, .. }) => {}
            Change::Entered(code) => self.queue.push(RuntimeFact::CodeLoaded(code)),
            Change::Module { id, is_dynamic: true } if state.dynamic_modules.len() < MAX_DYNAMIC_MODULES => {
                state.dynamic_modules.insert(id);
            }
            Change::Module { id, .. } => drop(state.dynamic_modules.remove(&id)),
        }
    }

    pub fn lost(&self, events: u64) {
        self.queue.count_lost(events);
        self.queue.add_gap();
    }

    /// Whether a rundown is under way and this is the first change at the address.
    fn note(&self, state: &mut State, start: u64) -> bool {
        let Some(changed) = &mut state.changed else { return false };
        if changed.len() == MAX_CHANGES_DURING_RUNDOWN {
            self.queue.add_gap();
            return false;
        }
        changed.insert(start)
    }
}

pub(super) struct LiveCode {
    reporter: Arc<CodeReporter>,
    order: TimeOrder<Change>,
}

impl LiveCode {
    pub fn new(reporter: Arc<CodeReporter>) -> Self {
        Self { reporter, order: TimeOrder::default() }
    }
}

impl Handler for LiveCode {
    fn event(&mut self, event: &Event, time: u64, _pointer_size: usize) {
        let id = event.metadata.event_id;
        let is_wanted = TRACING.providers[0].events.contains(&id) && event.metadata.provider == RUNTIME_PROVIDER;
        let change = is_wanted.then(|| decode(id, event.payload, time)).flatten();
        if is_wanted && change.is_none() {
            self.lost(1);
        }
        self.order.add(time, event.is_sorted, change).for_each(|(_, change)| self.reporter.changed(change));
    }

    fn caught_up(&mut self) {
        self.order.take_all().for_each(|(_, change)| self.reporter.changed(change));
    }

    fn lost(&mut self, events: u64) {
        self.reporter.lost(events);
    }
}

fn decode(id: u32, payload: &[u8], time: u64) -> Option<Change> {
    match id {
        METHOD_LOAD => Method::decode(payload, time).map(Change::Loaded),
        METHOD_UNLOAD => Method::decode(payload, time).map(Change::Unloaded),
        MODULE_LOAD | MODULE_UNLOAD => {
            let (module, is_dynamic) = decode_module(payload)?;
            Some(Change::Module { id: module, is_dynamic: is_dynamic && id == MODULE_LOAD })
        }
        _ => {
            let mut fields = Cursor::new(payload);
            let _method = fields.u64()?;
            let name = names::method(&fields.string()?, &fields.string()?, &fields.string()?);
            Some(Change::Entered(name.into_code(time, fields.u64()?, None)))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use RuntimeFact::{CodeLoaded, CodeUnloaded};

    fn method(time: u64, name: &str) -> Method {
        let code = Code { time, start: 64, size: Some(8), name: name.into(), is_stub: false, is_dynamic: false };
        Method { module: 7, code }
    }

    fn reporter() -> CodeReporter {
        CodeReporter::new(Arc::new(Queue::new(1 << 20)), true)
    }

    #[test]
    fn the_rundown_does_not_bring_back_an_unloaded_method() {
        let reporter = reporter();
        reporter.changed(Change::Unloaded(method(5, "old")));
        reporter.changed(Change::Loaded(method(6, "new")));
        reporter.listed(method(0, "old"));
        let (old, new) = (method(0, "old").code, method(6, "new").code);
        assert_eq!(reporter.queue.drain(), [CodeLoaded(old), CodeUnloaded { time: 5, start: 64 }, CodeLoaded(new)]);
    }

    #[test]
    fn methods_of_an_emitted_assembly_are_dynamic() {
        let reporter = reporter();
        for is_dynamic in [true, false] {
            reporter.changed(Change::Module { id: 7, is_dynamic });
            reporter.changed(Change::Loaded(method(5, "Write")));
            assert_eq!(reporter.queue.drain(), [CodeLoaded(Code { is_dynamic, ..method(5, "Write").code })]);
        }
    }
}
