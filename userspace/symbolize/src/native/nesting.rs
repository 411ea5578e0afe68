//! Checks DWARF for what would overflow blazesym's stack, which takes a frame for each level of inlined calls.

use std::collections::BTreeMap;

use gimli::{Abbreviations, DebugAbbrev, DebugAbbrevOffset, DebugInfo, EndianSlice, LittleEndian, UnitHeader};

type Unit<'a> = UnitHeader<EndianSlice<'a, LittleEndian>>;

/// Compilers stay below a hundred.
const MAX_NESTING: isize = 1000;
const MAX_UNITS: usize = 1 << 18;

/// Whether no unit nests too deeply. Their tables of abbreviations must not overlap, or each unit could cost all of them.
pub(super) fn is_shallow(abbreviations: &[u8], entries: &[u8]) -> bool {
    let (mut units, mut by_table) = (DebugInfo::new(entries, LittleEndian).units(), BTreeMap::<_, Vec<_>>::new());
    for (count, unit) in std::iter::from_fn(|| units.next().ok()?).enumerate() {
        if count == MAX_UNITS {
            return false;
        }
        by_table.entry(unit.debug_abbrev_offset().0).or_default().push(unit);
    }
    let ends = by_table.keys().copied().skip(1).chain([abbreviations.len()]);
    by_table.iter().zip(ends).all(|((&start, units), end)| {
        // A table that has not ended by then runs into a number that never does.
        let bytes = [abbreviations.get(start..end).unwrap_or_default(), &[0x80]].concat();
        let table = DebugAbbrev::new(&bytes, LittleEndian).abbreviations(DebugAbbrevOffset(0));
        table.is_ok_and(|table| units.iter().all(|unit| is_unit_shallow(unit, &table)))
    })
}

/// What cannot be read further here cannot be by blazesym either.
fn is_unit_shallow(unit: &Unit<'_>, table: &Abbreviations) -> bool {
    let Ok(mut entries) = unit.entries_raw(table, None) else { return true };
    let mut depths = std::iter::from_fn(|| {
        if let Some(entry) = entries.read_abbreviation().ok()? {
            entries.skip_attributes(entry.attributes()).ok()?;
        }
        Some(entries.next_depth())
    });
    depths.all(|depth| depth.abs() <= MAX_NESTING)
}
