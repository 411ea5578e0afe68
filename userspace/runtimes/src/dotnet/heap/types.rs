//! The types that BulkType events describe.

use rustc_hash::FxHashMap;

use crate::cursor::Cursor;
use crate::dotnet::names;

/// A large application has a few tens of thousands.
pub(super) const MAX_TYPES: usize = 1 << 18;
const FINALIZABLE: u32 = 0x2;

struct Known {
    name: String,
    is_finalizable: bool,
}

/// Types by the runtime's id for them.
#[derive(Default)]
pub(in crate::dotnet) struct Types(FxHashMap<u64, Known>);

impl Types {
    /// The id of the event.
    pub const EVENT: u32 = 15;

    /// Takes an event's payload. `None` if it is damaged, though the types before the damage count.
    pub fn add(&mut self, payload: &[u8]) -> Option<()> {
        const MODULE_AND_TOKEN: usize = 12;
        let mut fields = Cursor::new(payload);
        let (count, _runtime) = (fields.u32()?, fields.u16()?);
        for _ in 0..count {
            let (id, flags) = (fields.u64()?, fields.skip(MODULE_AND_TOKEN)?.u32()?);
            let (_element_kind, name, arguments) = (fields.u8()?, fields.string()?, fields.u32()?);
            fields.skip((arguments as usize).checked_mul(8)?)?;
            if !name.is_empty() && self.0.len() < MAX_TYPES {
                let name = names::type_name(&name);
                self.0.insert(id, Known { name, is_finalizable: flags & FINALIZABLE != 0 });
            }
        }
        Some(())
    }

    /// As in source.
    pub fn name(&self, id: u64) -> Option<&str> {
        self.0.get(&id).map(|known| known.name.as_str())
    }

    pub fn is_finalizable(&self, id: u64) -> bool {
        self.0.get(&id).is_some_and(|known| known.is_finalizable)
    }
}
