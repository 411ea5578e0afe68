//! Names types as reflection spells them, such as ``Shop.Box`1+Lid[System.Int32][]``.

use std::sync::Arc;

use memsampler_facts::text::MAX_NAME;
use memsampler_process::TargetMemory;
use rustc_hash::FxHashMap;

use super::metadata::Metadata;
use super::method_table::MethodTable;
use super::modules::ModuleLayout;
use super::words::Words;

/// Deeper arguments read as `...`.
const MAX_DEPTH: usize = 12;
/// The most types that are visited for one name. Arguments can repeat, so the depth alone does not bound them.
const MAX_PARTS: usize = 128;
const MAX_OPEN_MODULES: usize = 1024;
/// This bit of a type's handle says that it is a `TypeDesc`: a pointer, a reference or a variable.
const IS_DESCRIPTION: u64 = 2;
const POINTER: u8 = 0x0f;
const REFERENCE: u8 = 0x10;

/// Remembers where each module's metadata is.
pub(crate) struct TypeNames {
    layout: ModuleLayout,
    modules: FxHashMap<u64, Option<Arc<Metadata>>>,
    /// Those among them that may be unloaded, or emitted further.
    changeable: Vec<u64>,
}

impl TypeNames {
    pub fn new(layout: ModuleLayout) -> Self {
        Self { layout, modules: FxHashMap::default(), changeable: Vec::new() }
    }

    /// Call this whenever the target may have changed.
    pub fn forget_changeable(&mut self) {
        for module in self.changeable.drain(..) {
            self.modules.remove(&module);
        }
    }

    pub fn metadata(&mut self, memory: &dyn TargetMemory, module: u64) -> Option<Arc<Metadata>> {
        if let Some(known) = self.modules.get(&module) {
            return known.clone();
        }
        if self.modules.len() >= MAX_OPEN_MODULES {
            self.modules.clear();
            self.changeable.clear();
        }
        let metadata = self.layout.metadata(memory, module).map(Arc::new);
        if metadata.is_none() || !self.layout.is_fixed(memory, module) {
            self.changeable.push(module);
        }
        self.modules.insert(module, metadata.clone());
        metadata
    }

    pub fn name(&mut self, memory: &dyn TargetMemory, handle: u64) -> Option<String> {
        self.spell(memory, handle, MAX_DEPTH, &mut { MAX_PARTS })
    }

    fn spell(&mut self, memory: &dyn TargetMemory, handle: u64, depth: usize, parts: &mut usize) -> Option<String> {
        if depth == 0 || *parts == 0 {
            return Some("...".to_owned());
        }
        *parts -= 1;
        if handle & IS_DESCRIPTION != 0 {
            let description = handle - IS_DESCRIPTION;
            let suffix = match memory.u8_at(description)? {
                POINTER => "*",
                REFERENCE => "&",
                _ => return Some("System.IntPtr".to_owned()),
            };
            return Some(self.spell(memory, memory.address_at(description, 16)?, depth - 1, parts)? + suffix);
        }
        let table = MethodTable::read(memory, handle)?;
        if let Some((element, rank)) = table.array() {
            return Some(format!("{}[{}]", self.spell(memory, element, depth - 1, parts)?, ",".repeat(rank - 1)));
        }
        let row = table.row(self.layout.version());
        let definition = self.metadata(memory, table.module)?.type_name(memory, row)?;
        let mut arguments = Vec::new();
        for argument in table.arguments(memory)? {
            let name = self.spell(memory, argument, depth - 1, parts).filter(|name| name.len() <= 4 * MAX_NAME);
            arguments.push(name.unwrap_or_else(|| "...".to_owned()));
        }
        Some(if arguments.is_empty() { definition } else { format!("{definition}[{}]", arguments.join(",")) })
    }
}
