//! The variables of modules and of their classes, as roots with the names that the source gives them.
//!
//! Only the keys of these dicts become names, and only if they are identifiers. Any other string is the program's data.

use memsampler_facts::contents::Root;
use memsampler_heapgraph::sink::HeapSink;
use memsampler_process::{CachedMemory, TargetMemory};
use rustc_hash::FxHashSet;

use super::layout::Layout;
use super::{dict, types};

/// The most that is read for one module and its classes.
const MAX_BYTES: u64 = 64 << 20;

#[derive(Default)]
pub(super) struct NamedRoots {
    /// The classes whose attributes have been reported. Many modules import the same one.
    classes: FxHashSet<u64>,
}

impl NamedRoots {
    /// Reports the module at `address`, whose variables are in `dict`.
    pub fn add_module(
        &mut self,
        memory: &dyn TargetMemory,
        layout: &Layout,
        address: u64,
        dict: u64,
        sink: &mut dyn HeapSink,
    ) {
        let memory = &CachedMemory::new(memory, MAX_BYTES);
        let items = dict::items(memory, layout, dict);
        let Some(module) = dict::module_named_by(memory, layout, &items, "__name__") else { return };
        for (name, value) in variables(memory, layout, items) {
            sink.root(Root::Global, &types::qualified(Some(&module), &name), value);
            self.add_class(memory, layout, value, sink);
        }
        sink.root(Root::Global, &module, address);
    }

    /// Does nothing unless `address` is a class. One that no module names is no root, so that a pile of them has a holder.
    fn add_class(&mut self, memory: &dyn TargetMemory, layout: &Layout, address: u64, sink: &mut dyn HeapSink) {
        let Some(dict) = types::dict_of_class(memory, layout, address).filter(|_| self.classes.insert(address)) else {
            return;
        };
        let Some(class) = types::name_of(memory, layout, address) else { return };
        for (name, value) in variables(memory, layout, dict::items(memory, layout, dict)) {
            sink.root(Root::Global, &format!("{class}.{name}"), value);
        }
    }
}

/// The names and values of those `items` that are in a heap. Imported modules go by their own names.
fn variables(memory: &dyn TargetMemory, layout: &Layout, items: Vec<(u64, u64)>) -> Vec<(String, u64)> {
    let is_own = |&(_, value): &(u64, u64)| {
        !layout.is_static(value) && layout.type_of(memory, value) != Some(layout.image.module_type)
    };
    let named =
        items.into_iter().filter(is_own).filter_map(|(key, value)| Some((layout.identifier(memory, key)?, value)));
    named.filter(|(name, _)| name != "__builtins__").collect()
}
