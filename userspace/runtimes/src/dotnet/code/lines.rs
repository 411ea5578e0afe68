//! Joins methods, their IL maps and their assemblies' PDBs into lines.
//!
//! The streams' threads only pair events here. The files are read by [`Lines::report`] on the worker thread, because
//! the target's file system may hang, and a stream that is not read would hang the target.

#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, OnceLock};

use memsampler_facts::runtime::{CodeLines, RuntimeFact};
use memsampler_process::{Process, TargetMemory, lock};
use memsampler_symbolize::pdb::Pdb;

use super::assembly::{Assembly, MAX_WARNINGS, no_lines_warning, unusable_pdb_warning};
use super::map::{IlMap, MAX_CODE_BYTES, Version, block_starts, statements};
use crate::api::queue::Queue;

/// This holds the maps of about 300,000 methods.
const MAX_HELD_BYTES: usize = 64 << 20;
const MAX_MODULE_BYTES: usize = 128 << 20;
/// The most methods that may wait for their IL map. A map follows its method at once on the same thread, so only
/// methods whose map never comes accumulate.
const MAX_UNPAIRED: usize = 4096;
const MAX_CHANGED_MODULES: usize = 1 << 18;

/// A compilation of a method from IL.
#[derive(Clone, Copy)]
pub(super) struct Body {
    pub version: Version,
    pub module: u64,
    pub token: u32,
    pub time: u64,
    pub start: u64,
    pub size: u32,
}

struct Module {
    assembly: Assembly,
    /// The PDB, which is looked for when the first of the module's methods has a map.
    pdb: OnceLock<Option<Pdb>>,
}

impl Module {
    fn weight(&self) -> usize {
        self.assembly.weight() + self.pdb.get().and_then(Option::as_ref).map_or(0, Pdb::weight)
    }
}

pub(super) struct Lines {
    process: Arc<Process>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    modules: HashMap<u64, Arc<Module>>,
    module_bytes: usize,
    unpaired: HashMap<Version, Body>,
    rundown: Option<Rundown>,
    ready: Vec<(Arc<Module>, Body, IlMap)>,
    held_bytes: usize,
    has_overflowed: bool,
    warnings: HashSet<String>,
}

/// A rundown sends each map before its method, and the modules last.
#[derive(Default)]
struct Rundown {
    last_map: Option<IlMap>,
    by_module: HashMap<u64, Vec<(Body, IlMap)>>,
    /// Modules that were loaded or unloaded during the rundown. The rundown may use their ids for different modules.
    changed: HashSet<u64>,
}

fn weight(map: &IlMap) -> usize {
    map.weight() + 2 * size_of::<Body>()
}

impl State {
    fn hold(&mut self, body: Body, map: IlMap) {
        let module = self.modules.get(&body.module);
        let bytes = self.held_bytes + weight(&map);
        match (module, &mut self.rundown) {
            (Some(module), _) if matches!(module.pdb.get(), Some(None)) => return,
            (None, None) => return,
            _ if bytes > MAX_HELD_BYTES => {
                self.has_overflowed = true;
                return;
            }
            (Some(module), _) => self.ready.push((Arc::clone(module), body, map)),
            (None, Some(rundown)) => rundown.by_module.entry(body.module).or_default().push((body, map)),
        }
        self.held_bytes = bytes;
    }

    fn release(&mut self, id: u64) -> Vec<(Body, IlMap)> {
        let waiting = self.rundown.as_mut().and_then(|rundown| rundown.by_module.remove(&id)).unwrap_or_default();
        self.held_bytes -= waiting.iter().map(|(_, map)| weight(map)).sum::<usize>();
        waiting
    }

    fn set_module(&mut self, id: u64, assembly: Option<Assembly>) {
        self.module_bytes -= self.modules.remove(&id).map_or(0, |old| old.weight());
        if let Some(assembly) = assembly.filter(|assembly| self.try_reserve(assembly.weight())) {
            self.modules.insert(id, Arc::new(Module { assembly, pdb: OnceLock::new() }));
        }
    }

    fn try_reserve(&mut self, bytes: usize) -> bool {
        let fits = self.module_bytes + bytes <= MAX_MODULE_BYTES;
        self.module_bytes += if fits { bytes } else { 0 };
        self.has_overflowed |= !fits;
        fits
    }

    fn is_listing_current(&self, module: u64) -> bool {
        let is_current = |changed: &HashSet<u64>| changed.len() < MAX_CHANGED_MODULES && !changed.contains(&module);
        self.rundown.as_ref().is_some_and(|rundown| is_current(&rundown.changed))
    }
}

impl Lines {
    pub fn new(process: Arc<Process>, expects_rundown: bool) -> Self {
        Self {
            process,
            state: Mutex::new(State { rundown: expects_rundown.then(Rundown::default), ..State::default() }),
        }
    }

    /// Takes note that a module was loaded or unloaded. One that was unloaded, or has no PDB, comes without an
    /// assembly.
    pub fn module_changed(&self, id: u64, assembly: Option<Assembly>) {
        let mut state = lock(&self.state);
        state.release(id);
        state.set_module(id, assembly);
        if let Some(rundown) = state.rundown.as_mut().filter(|rundown| rundown.changed.len() < MAX_CHANGED_MODULES) {
            rundown.changed.insert(id);
        }
    }

    pub fn method_loaded(&self, body: Body) {
        let mut state = lock(&self.state);
        if state.unpaired.len() >= MAX_UNPAIRED {
            state.unpaired.clear();
        }
        state.unpaired.insert(body.version, body);
    }

    pub fn method_mapped(&self, map: IlMap) {
        let mut state = lock(&self.state);
        if let Some(body) = state.unpaired.remove(&map.version) {
            state.hold(body, map);
        }
    }

    pub fn map_listed(&self, map: IlMap) {
        if let Some(rundown) = &mut lock(&self.state).rundown {
            rundown.last_map = Some(map);
        }
    }

    pub fn method_listed(&self, body: Body) {
        let mut state = lock(&self.state);
        let map = state.rundown.as_mut().and_then(|rundown| rundown.last_map.take());
        if let Some(map) = map.filter(|map| map.version == body.version && state.is_listing_current(body.module)) {
            state.hold(body, map);
        }
    }

    pub fn module_listed(&self, id: u64, assembly: Option<Assembly>) {
        let mut state = lock(&self.state);
        if state.is_listing_current(id) {
            state.set_module(id, assembly);
            let waiting = state.release(id);
            if state.modules.contains_key(&id) {
                waiting.into_iter().for_each(|(body, map)| state.hold(body, map));
            }
        }
    }

    pub fn end_rundown(&self) {
        let mut state = lock(&self.state);
        state.rundown = None;
        state.held_bytes = state.ready.iter().map(|(.., map)| weight(map)).sum();
    }

    /// Pushes the lines that are ready to the queue. Stops when the queue is backlogged, to leave room for method
    /// names.
    pub fn report(&self, queue: &Queue) {
        while !queue.is_backlogged() {
            let Some((module, body, map)) = self.next_ready() else { break };
            if module.pdb.get().is_none() {
                self.open(&module, body.module, queue);
            }
            let Some(Some(pdb)) = module.pdb.get() else { continue };
            let parts = map.parts(&statements(pdb, body.token), || block_starts(&self.read_code(&body)?));
            if !parts.is_empty() {
                queue.push(RuntimeFact::CodeLines(CodeLines { time: body.time, start: body.start, parts }));
            }
        }
        if std::mem::take(&mut lock(&self.state).has_overflowed) {
            let cause = "their maps or PDBs did not fit into memsampler's tables; their names are not affected";
            self.warn(queue, no_lines_warning(cause));
        }
    }

    fn read_code(&self, body: &Body) -> Option<Vec<u8>> {
        let mut code = vec![0; (body.size <= MAX_CODE_BYTES).then_some(body.size)? as usize];
        self.process.memory().ok()?.read_exact(body.start, &mut code).map(|()| code)
    }

    fn next_ready(&self) -> Option<(Arc<Module>, Body, IlMap)> {
        let mut state = lock(&self.state);
        state.ready.pop().inspect(|(.., map)| state.held_bytes -= weight(map))
    }

    fn open(&self, module: &Arc<Module>, id: u64, queue: &Queue) {
        let found = module.assembly.find_pdb(&self.process);
        let pdb = found.and_then(|pdb| pdb.map_err(|cause| self.warn(queue, unusable_pdb_warning(&cause))).ok());
        let mut state = lock(&self.state);
        let is_loaded = state.modules.get(&id).is_some_and(|current| Arc::ptr_eq(current, module));
        module.pdb.get_or_init(|| pdb.filter(|pdb| !is_loaded || state.try_reserve(pdb.weight())));
    }

    fn warn(&self, queue: &Queue, text: String) {
        let mut state = lock(&self.state);
        if state.warnings.len() < MAX_WARNINGS && state.warnings.insert(text.clone()) {
            queue.push(RuntimeFact::Warning(text));
        }
    }
}
