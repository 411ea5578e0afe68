//! The types that BulkType events describe.

use memsampler_facts::text::{MAX_NAME, printable};
use rustc_hash::FxHashMap;

use super::declarations::Declarations;
use crate::api::cursor::Cursor;
use crate::dotnet::names::type_name;

/// The most types that are kept. A large application has a few tens of thousands.
pub(super) const MAX_TYPES: usize = if cfg!(test) { 1 << 8 } else { 1 << 18 };
/// The deepest nesting of arrays that is followed.
const MAX_DEPTH: usize = 16;
const FINALIZABLE: u32 = 0x2;
const ARRAY: u32 = 0x8;
const ROW_OF_TOKEN: u32 = 0xff_ffff;

struct TypeInfo {
    name: String,
    /// The name as the runtime spells it: the definition's name, and then any arguments and ranks in brackets.
    spelling: String,
    flags: u32,
    module: u64,
    /// The row of its definition in the module's table of types, or 0.
    row: u32,
    element: Option<u64>,
}

impl TypeInfo {
    fn split(&self) -> (&str, &str) {
        self.spelling.split_at(self.spelling.find('[').unwrap_or(self.spelling.len()))
    }
}

/// Types by the runtime's id for them.
#[derive(Default)]
pub(crate) struct Types(FxHashMap<u64, TypeInfo>);

impl Types {
    /// The id of the event.
    pub const EVENT: u32 = 15;

    /// Adds the types in an event's payload. Returns `None` if it is damaged, but keeps the types before the damage.
    pub fn add(&mut self, payload: &[u8]) -> Option<()> {
        let mut fields = Cursor::new(payload);
        let count = fields.u32()?;
        let _runtime = fields.u16()?;
        for _ in 0..count {
            let id = fields.u64()?;
            let module = fields.u64()?;
            let row = fields.u32()? & ROW_OF_TOKEN;
            let flags = fields.u32()?;
            let _element_kind = fields.u8()?;
            let spelling = fields.string()?;
            let arguments = fields.u32()?;
            let element =
                Cursor::new(fields.bytes((arguments as usize).checked_mul(8)?)?).u64().filter(|_| flags & ARRAY != 0);
            if !spelling.is_empty() && self.0.len() < MAX_TYPES {
                let name = type_name(&spelling);
                let spelling = printable(spelling);
                self.0.insert(id, TypeInfo { name, spelling, flags, module, row, element });
            }
        }
        Some(())
    }

    /// The type's name as its source would spell it.
    pub fn name(&self, id: u64) -> Option<&str> {
        self.0.get(&id).map(|known| known.name.as_str())
    }

    pub fn is_finalizable(&self, id: u64) -> bool {
        self.0.get(&id).is_some_and(|known| known.flags & FINALIZABLE != 0)
    }

    /// Adds the enclosing types to the names of nested types, and of arrays of them.
    pub(super) fn complete_names(&mut self, declarations: &Declarations) {
        let mut modules = FxHashMap::<u64, (Vec<u64>, Vec<(u32, &str)>)>::default();
        // Pointers and the like have no definition of their own.
        let is_defined =
            |known: &TypeInfo| known.row != 0 && known.element.is_none() && !known.split().0.ends_with(['*', '&']);
        for (&id, known) in self.0.iter().filter(|(_, known)| is_defined(known)) {
            let (ids, definitions) = modules.entry(known.module).or_default();
            ids.push(id);
            definitions.push((known.row, known.split().0));
        }
        let full_names: FxHashMap<u64, &str> = (modules.into_values())
            .flat_map(|(ids, definitions)| {
                ids.into_iter().zip(declarations.full_names(&definitions).unwrap_or_default())
            })
            .collect();
        let complete = |(&id, known): (&u64, &TypeInfo)| {
            let innermost = std::iter::successors(Some(id), |id| self.0.get(id)?.element).take(MAX_DEPTH).last()?;
            let full = full_names.get(&innermost).filter(|_| known.spelling.len() < MAX_NAME)?;
            full.contains('+').then(|| (id, type_name(&[full, known.split().1].concat())))
        };
        for (id, name) in self.0.iter().filter_map(complete).collect::<Vec<_>>() {
            self.0.entry(id).and_modify(|known| known.name = name);
        }
    }
}
