//! The roots, under the names that a JavaScript programmer knows.
//!
//! Every closure leads to its module's scope, and from there to the global object and so to everything. Such hubs are
//! reported without references, and what they hold as roots, so that no holder's path runs through one.

use memsampler_facts::contents::Root;
use memsampler_heapgraph::sink::HeapSink;
use rustc_hash::FxHashSet;

use super::types::SCOPE_INFO;
use crate::v8::layout::{Kind, Scope};
use crate::v8::objects::{Objects, ScopeInfo, TABLE_HEADER};
use crate::v8::words::{field, strong, word_at};

/// The words of a context. The extension of a native context is its global object, and that of a module's is the module.
const PREVIOUS: usize = 3;
const EXTENSION: usize = 4;
/// The words of the cell in which the global object keeps a property.
const CELL_NAME: usize = 1;
const CELL_DETAILS: usize = 2;
const CELL_VALUE: usize = 3;
/// The bits of those details that mark an accessor, and a property that is not enumerable.
const ACCESSOR_OR_HIDDEN: u64 = 0b1001 << 32;
/// Node wraps a CommonJS module in a function with this many parameters, and each of its own modules in one with this.
const MODULE_PARAMETERS: usize = 5;
const BUILTIN_PARAMETERS: usize = 6;
/// The scripts that start Node have fewer parameters, and are told by these.
const BOOTSTRAP_PARAMETERS: [&str; 4] = ["primordials", "internalBinding", "process", "require"];
/// What the variables of Node's own modules start with.
const NODE_PREFIX: &str = "node:";
/// A global object with more properties than this serves as a table, whose keys are data.
const MAX_GLOBALS: usize = 500;
const GLOBAL_OBJECT: &str = "globalThis";

/// Tells the hubs from other objects, and reports their roots.
pub(super) struct Hubs<'a> {
    objects: Objects<'a>,
    /// The native contexts that a handle keeps. Those of the `vm` module may be garbage, or be held by something.
    realms: Vec<u64>,
    global_objects: Vec<u64>,
    /// The `ScopeInfo`s of functions that were seen not to be modules.
    ordinary_scopes: FxHashSet<u64>,
}

impl<'a> Hubs<'a> {
    /// Finds the global objects from the targets of the strong `handles`, and reports their properties.
    pub fn report(objects: Objects<'a>, handles: &[u64], sink: &mut dyn HeapSink) -> Self {
        let is_realm = |target: &u64| objects.kind_of(*target) == Some(Kind::NativeContext);
        let mut realms: Vec<u64> = handles.iter().copied().filter(is_realm).collect();
        realms.sort_unstable();
        realms.dedup();
        let global_objects = realms.iter().filter_map(|&realm| field(objects.memory, realm, EXTENSION)).collect();
        let hubs = Self { objects, realms, global_objects, ordinary_scopes: FxHashSet::default() };
        for &global_object in &hubs.global_objects {
            hubs.report_globals(global_object, sink);
        }
        hubs
    }

    /// If the object at `address`, which has these `words`, is a hub, reports its variables. Returns the number of its
    /// first words that are not variables.
    pub fn report_if_hub(&mut self, address: u64, kind: Kind, words: &[u64], sink: &mut dyn HeapSink) -> Option<usize> {
        match kind {
            Kind::NativeContext => self.realms.binary_search(&address).ok().map(|_| words.len()),
            Kind::GlobalObject => self.global_objects.contains(&address).then_some(words.len()),
            Kind::Context(Scope::Block) => None,
            Kind::Context(scope) => self.report_top_level(scope, words, sink),
            _ => None,
        }
    }

    fn report_top_level(&mut self, scope: Scope, words: &[u64], sink: &mut dyn HeapSink) -> Option<usize> {
        self.realms.binary_search(&strong(*words.get(PREVIOUS)?)?).ok()?;
        let scope_info = strong(words[SCOPE_INFO]).filter(|address| !self.ordinary_scopes.contains(address))?;
        let info = self.objects.scope_info(scope_info)?;
        let prefix = if scope == Scope::Function { self.prefix_of_module(&info) } else { Some("") };
        let Some(prefix) = prefix else {
            self.ordinary_scopes.insert(scope_info);
            return None;
        };
        let header = words.len().checked_sub(info.variables.len())?;
        for (&name, &value) in info.variables.iter().zip(&words[header..]) {
            self.report_variable(prefix, name, strong(value), sink);
        }
        if let Some(module) = words.get(EXTENSION).and_then(|&word| strong(word)).filter(|_| scope == Scope::Module) {
            self.report_exports(module, sink);
        }
        Some(header)
    }

    /// How to name the variables of a function that is outside all others, if Node made it around a module.
    fn prefix_of_module(&self, info: &ScopeInfo) -> Option<&'static str> {
        info.is_anonymous(&self.objects).then_some(())?;
        let mut parameters =
            info.variables.iter().take(info.parameters).filter_map(|&name| self.objects.identifier(name));
        match info.parameters {
            MODULE_PARAMETERS => Some(""),
            BUILTIN_PARAMETERS => Some(NODE_PREFIX),
            _ => parameters.any(|name| BOOTSTRAP_PARAMETERS.contains(&name.as_str())).then_some(NODE_PREFIX),
        }
    }

    /// An ES module keeps the variables that it exports in cells, and starts with a table of those.
    fn report_exports(&self, module: u64, sink: &mut dyn HeapSink) -> Option<()> {
        let table = self.objects.array(field(self.objects.memory, module, 1)?)?;
        for &[name, cell] in table.get(TABLE_HEADER..)?.as_chunks().0 {
            let value = strong(cell).and_then(|cell| field(self.objects.memory, cell, 1));
            self.report_variable("", strong(name).unwrap_or(0), value, sink);
        }
        Some(())
    }

    fn report_globals(&self, global_object: u64, sink: &mut dyn HeapSink) -> Option<()> {
        let memory = self.objects.memory;
        let dictionary = field(memory, global_object, 1)?;
        let table = self.objects.array(dictionary).unwrap_or_default();
        let is_cell = |cell: &u64| self.objects.kind_of(*cell) == Some(Kind::PropertyCell);
        let cells: Vec<u64> = table.into_iter().filter_map(strong).filter(is_cell).take(MAX_GLOBALS + 1).collect();
        if cells.is_empty() || cells.len() > MAX_GLOBALS {
            sink.root(Root::Global, GLOBAL_OBJECT, dictionary);
            return None;
        }
        for cell in cells {
            self.report_global(cell, sink);
        }
        Some(())
    }

    /// The built-in globals lead far into Node, and must not be taken for the holders of what they reach there. They
    /// are all functions, or accessors, or not enumerable.
    fn report_global(&self, cell: u64, sink: &mut dyn HeapSink) -> Option<()> {
        let memory = self.objects.memory;
        let value = field(memory, cell, CELL_VALUE)?;
        let name = field(memory, cell, CELL_NAME).and_then(|name| self.objects.identifier(name));
        let is_built_in = word_at(memory, cell, CELL_DETAILS)? & ACCESSOR_OR_HIDDEN != 0
            || matches!(self.objects.kind_of(value)?, Kind::Function | Kind::GlobalProxy);
        let kind = if is_built_in { Root::Runtime } else { Root::Global };
        sink.root(kind, name.as_deref().unwrap_or(GLOBAL_OBJECT), value);
        Some(())
    }

    fn report_variable(&self, prefix: &str, name: u64, value: Option<u64>, sink: &mut dyn HeapSink) {
        let Some(value) = value else { return };
        match self.objects.identifier(name) {
            Some(name) => sink.root(Root::Global, &format!("{prefix}{name}"), value),
            None => sink.root(Root::Runtime, "", value),
        }
    }
}
