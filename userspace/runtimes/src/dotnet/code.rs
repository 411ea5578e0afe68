//! The live session that reports the names of methods as they are loaded and unloaded.

mod assembly;
pub(super) mod change;
mod known_mappings;
mod lines;
mod map;
pub(super) mod outside;
mod sources;

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use memsampler_facts::runtime::{Code, RuntimeFact};
use memsampler_process::{Process, lock};

use super::commands::{LIVE_WRITE_TIMEOUT, Provider, Tracing};
use super::order::TimeOrder;
use super::providers::RUNTIME_PROVIDER;
use super::session::Handler;
use crate::api::queue::Queue;
use crate::dotnet::nettrace::Event;
pub(super) use assembly::any_has_pdb;
pub(super) use change::{Change, Method, Module};
use change::{IL_MAP, METHOD_LOAD, METHOD_UNLOAD, MODULE_LOAD, MODULE_UNLOAD, READY_TO_RUN_ENTRY};
use lines::Lines;
pub(super) use map::IlMap;

const LOADER_KEYWORD: u64 = 0x8;
const JIT_KEYWORD: u64 = 0x10;
const READY_TO_RUN_KEYWORD: u64 = 0x20_0000_0000;
pub(super) const IL_MAP_KEYWORD: u64 = 0x2_0000;

/// `TimeOrder` limits only the number of waiting events, which does not bound their memory when IL maps are large. So
/// events over this size are also limited to `MAX_LARGE_BYTES` in total.
const LARGE_EVENT: usize = 4096;
const MAX_LARGE_BYTES: usize = 32 << 20;
const MAX_CHANGES_DURING_RUNDOWN: usize = 1 << 19;
/// Beyond this, further emitted assemblies are named but not marked as dynamic.
const MAX_DYNAMIC_MODULES: usize = 1 << 18;

const NAMES: Provider = Provider {
    name: RUNTIME_PROVIDER,
    keywords: LOADER_KEYWORD | JIT_KEYWORD | READY_TO_RUN_KEYWORD,
    // Below this level the events have no names.
    level: 5,
    events: &[METHOD_LOAD, METHOD_UNLOAD, MODULE_LOAD, MODULE_UNLOAD, READY_TO_RUN_ENTRY, IL_MAP],
};

pub(super) fn tracing(with_maps: bool) -> Tracing<'static> {
    const MAPS: Provider = Provider { keywords: NAMES.keywords | IL_MAP_KEYWORD, ..NAMES };
    let providers = if with_maps { &[MAPS] } else { &[NAMES] };
    Tracing { providers, stacks: false, buffer_megabytes: 16, rundown_keywords: 0, write_timeout: LIVE_WRITE_TIMEOUT }
}

/// Merges the live session and the rundown, which arrive on different threads.
pub(super) struct CodeReporter {
    queue: Arc<Queue>,
    state: Mutex<State>,
    lines: Option<Lines>,
}

struct State {
    /// The addresses at which the live session has newer information than the rundown. `None` once the rundown is over.
    changed: Option<HashSet<u64>>,
    dynamic_modules: HashSet<u64>,
}

impl State {
    fn note_module(&mut self, module: &Module) {
        if module.is_dynamic && self.dynamic_modules.len() < MAX_DYNAMIC_MODULES {
            self.dynamic_modules.insert(module.id);
        } else {
            self.dynamic_modules.remove(&module.id);
        }
    }
}

impl CodeReporter {
    pub fn new(queue: Arc<Queue>, expects_rundown: bool) -> Self {
        let state = State { changed: expects_rundown.then(HashSet::new), dynamic_modules: HashSet::new() };
        Self { queue, state: Mutex::new(state), lines: None }
    }

    /// Enables source lines if `process` is given. The PDBs are looked for in that process's file system.
    pub fn with_lines(self, process: Option<Arc<Process>>) -> Self {
        let expects_rundown = lock(&self.state).changed.is_some();
        Self { lines: process.map(|process| Lines::new(process, expects_rundown)), ..self }
    }

    /// Reports the source lines that are ready. This reads the target's files and may block, so a thread that drains a
    /// stream must not call it.
    pub fn report_lines(&self) {
        self.update_lines(|lines| lines.report(&self.queue));
    }

    fn update_lines(&self, update: impl FnOnce(&Lines)) {
        if let Some(lines) = &self.lines {
            update(lines);
        }
    }

    /// Reports a method of the rundown, unless that would bring back one that has since been unloaded.
    pub fn listed(&self, method: Method) {
        let state = lock(&self.state);
        if !state.changed.as_ref().is_some_and(|changed| changed.contains(&method.code.start)) {
            self.queue.push(RuntimeFact::CodeLoaded(method.code));
            self.update_lines(|lines| lines.method_listed(method.body));
        }
    }

    pub fn map_listed(&self, map: IlMap) {
        self.update_lines(|lines| lines.map_listed(map));
    }

    pub fn module_listed(&self, module: Module) {
        lock(&self.state).note_module(&module);
        self.update_lines(|lines| lines.module_listed(module.id, module.assembly));
    }

    pub fn end_rundown(&self) {
        lock(&self.state).changed = None;
        self.update_lines(Lines::end_rundown);
    }

    pub fn changed(&self, change: Change) {
        let mut state = lock(&self.state);
        match change {
            Change::Loaded(Method { body, mut code }) => {
                self.note(&mut state, code.start);
                code.is_dynamic |= !code.is_stub && state.dynamic_modules.contains(&body.module);
                self.queue.push(RuntimeFact::CodeLoaded(code));
                self.update_lines(|lines| lines.method_loaded(body));
            }
            Change::Mapped(map) => self.update_lines(|lines| lines.method_mapped(map)),
            Change::Unloaded(Method { code, .. }) => {
                let time = code.time;
                let start = code.start;
                // The rundown will no longer name this method, so report its name here for the sake of earlier samples.
                if self.note(&mut state, start) {
                    self.queue.push(RuntimeFact::CodeLoaded(Code { time: 0, ..code }));
                }
                self.queue.push(RuntimeFact::CodeUnloaded { time, start });
            }
            // The address is 0 when the method has no precompiled code.
            Change::Entered(Code { start: 0, .. }) => {}
            Change::Entered(code) => self.queue.push(RuntimeFact::CodeLoaded(code)),
            Change::Module(module) => {
                state.note_module(&module);
                self.update_lines(|lines| lines.module_changed(module.id, module.assembly));
            }
        }
    }

    pub fn lost(&self, events: u64) {
        self.queue.count_lost(events);
        self.queue.add_gap();
    }

    /// Records a change at `start`. Returns whether a rundown is under way and this is the first change at that
    /// address.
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
    /// The size of the large events that have arrived since `order` was last emptied.
    large_bytes: usize,
}

impl LiveCode {
    pub fn new(reporter: Arc<CodeReporter>) -> Self {
        Self { reporter, order: TimeOrder::default(), large_bytes: 0 }
    }
}

impl Handler for LiveCode {
    fn event(&mut self, event: &Event, time: u64, _pointer_size: usize) {
        let id = event.metadata.event_id;
        let is_wanted = NAMES.events.contains(&id) && event.metadata.provider == RUNTIME_PROVIDER;
        let change = is_wanted.then(|| Change::decode(id, event.payload, time)).flatten();
        if is_wanted && change.is_none() {
            self.lost(1);
        }
        let is_large = change.is_some() && event.payload.len() > LARGE_EVENT;
        self.order.add(time, event.is_sorted, change).for_each(|(_, change)| self.reporter.changed(change));
        self.large_bytes += if is_large { event.payload.len() } else { 0 };
        if self.large_bytes > MAX_LARGE_BYTES {
            self.caught_up();
        }
    }

    fn caught_up(&mut self) {
        self.large_bytes = 0;
        self.order.take_all().for_each(|(_, change)| self.reporter.changed(change));
    }

    fn lost(&mut self, events: u64) {
        self.reporter.lost(events);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use RuntimeFact::{CodeLoaded, CodeUnloaded};

    fn method(time: u64, name: &str) -> Method {
        let code = Code { time, start: 64, size: Some(8), name: name.into(), is_stub: false, is_dynamic: false };
        Method { body: lines::Body { version: (1, 0), module: 7, token: 0, time, start: 64, size: 8 }, code }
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
        let old = method(0, "old").code;
        let new = method(6, "new").code;
        assert_eq!(reporter.queue.drain(), [CodeLoaded(old), CodeUnloaded { time: 5, start: 64 }, CodeLoaded(new)]);
    }

    #[test]
    fn methods_of_an_emitted_assembly_are_dynamic() {
        let reporter = reporter();
        for is_dynamic in [true, false] {
            reporter.changed(Change::Module(Module { id: 7, is_dynamic, assembly: None }));
            reporter.changed(Change::Loaded(method(5, "Write")));
            assert_eq!(reporter.queue.drain(), [CodeLoaded(Code { is_dynamic, ..method(5, "Write").code })]);
        }
    }
}
