//! What a unit's functions cost: their names, their ranges and the calls that are inlined into them.

use gimli::{AttributeValue, DW_TAG_inlined_subroutine, DW_TAG_subprogram, UnitOffset};

use super::limits::FIELD;
use super::{Bytes, CostChecker, Unit};

/// blazesym's stack takes a frame for each level of inlined calls. Compilers stay below a hundred.
const MAX_NESTING: isize = 1000;
/// How far blazesym follows one entry to the next in search of a name.
const MAX_REFERENCES: usize = 16;
const FUNCTION: usize = 96;
const RANGE: usize = 32;

type Value<'a> = AttributeValue<Bytes<'a>>;

fn is_name(name: gimli::DwAt) -> bool {
    matches!(name, gimli::DW_AT_name | gimli::DW_AT_linkage_name | gimli::DW_AT_MIPS_linkage_name)
}

fn is_origin(name: gimli::DwAt) -> bool {
    matches!(name, gimli::DW_AT_abstract_origin | gimli::DW_AT_specification)
}

impl<'a> CostChecker<'a> {
    /// Counts a unit's entries. If one cannot be read the DWARF is refused, since blazesym may get past it to entries
    /// that were never counted.
    pub(super) fn check_entries(&self, unit: &Unit<'a>) -> Option<()> {
        let Ok(mut entries) = unit.entries_raw(None) else { return Some(()) };
        // The depths of the functions around this entry. It is read once more for each.
        let root = entries.next_offset();
        let mut functions = Vec::new();
        while !entries.is_empty() {
            let start = entries.next_offset();
            let depth = entries.next_depth();
            if depth.abs() > MAX_NESTING {
                return None;
            }
            while functions.pop_if(|outer| *outer >= depth).is_some() {}
            let mut fields = 0;
            if let Some(entry) = entries.read_abbreviation().ok()? {
                if start == root || [DW_TAG_subprogram, DW_TAG_inlined_subroutine].contains(&entry.tag()) {
                    for &field in entry.attributes() {
                        let attribute = entries.read_attribute(field).ok()?;
                        self.check_attribute(unit, attribute.name(), || attribute.value())?;
                    }
                    self.limits.keep(FUNCTION)?;
                } else {
                    entries.skip_attributes(entry.attributes()).ok()?;
                }
                functions.extend((entry.tag() == DW_TAG_subprogram).then_some(depth));
                fields = entry.attributes().len();
            }
            self.limits.read((1 + functions.len()) * (FIELD * fields + entries.next_offset().0 - start.0))?;
        }
        Some(())
    }

    fn check_attribute(&self, unit: &Unit<'a>, name: gimli::DwAt, value: impl Fn() -> Value<'a>) -> Option<()> {
        match name {
            gimli::DW_AT_ranges => self.check_ranges(unit, value()),
            _ if is_name(name) => self.check_string(unit, value()).map(drop),
            _ if is_origin(name) => self.check_origin(unit, value(), MAX_REFERENCES),
            _ => Some(()),
        }
    }

    fn check_ranges(&self, unit: &Unit<'a>, value: Value<'a>) -> Option<()> {
        let Ok(Some(offset)) = self.dwarf.attr_ranges_offset(unit, value) else { return Some(()) };
        let Ok(mut ranges) = self.dwarf.raw_ranges(unit, offset) else { return Some(()) };
        while let Ok(Some(_)) = ranges.next() {
            self.limits.keep(RANGE)?;
        }
        Some(())
    }

    fn resolve<'u>(&'u self, unit: &'u Unit<'a>, reference: Value<'a>) -> Option<(&'u Unit<'a>, UnitOffset)> {
        match reference {
            AttributeValue::UnitRef(offset) => Some((unit, offset)),
            AttributeValue::DebugInfoRef(offset) => {
                let unit = self.units[..self.units.partition_point(|unit| unit.header.offset().0 < offset.0)].last()?;
                Some((unit, offset.to_unit_offset(&unit.header)?))
            }
            _ => None,
        }
    }

    /// A reference may lead anywhere, also into the middle of an entry.
    fn check_origin(&self, unit: &Unit<'a>, reference: Value<'a>, steps: usize) -> Option<()> {
        let Some((unit, start)) = self.resolve(unit, reference).filter(|_| steps > 0) else { return Some(()) };
        let Ok(mut entries) = unit.entries_raw(Some(start)) else { return Some(()) };
        let Ok(Some(entry)) = entries.read_abbreviation() else { return Some(()) };
        self.limits.read(FIELD * (1 + entry.attributes().len()))?;
        let mut has_name = false;
        let mut next = None;
        for &field in entry.attributes() {
            let Ok(attribute) = entries.read_attribute(field) else {
                return self.limits.read(unit.header.unit_length());
            };
            if is_name(attribute.name()) {
                has_name |= self.check_string(unit, attribute.value())?.is_some();
            } else if is_origin(attribute.name()) {
                next = Some(attribute.value());
            }
        }
        self.limits.read(entries.next_offset().0 - start.0)?;
        next.filter(|_| !has_name).map_or(Some(()), |next| self.check_origin(unit, next, steps - 1))
    }
}
