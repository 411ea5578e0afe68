//! Checks what DWARF would cost blazesym, by going through all that it may read and keeping none of it.
//!
//! Units and functions refer to line tables, range lists, strings and each other, and any number may refer to the same.
//! So a small file can stand for any amount of work.

mod entries;
mod limits;
mod lines;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;

use gimli::{
    Abbreviations, AttributeValue, DebugAbbrev, DebugAbbrevOffset, EndianSlice, LittleEndian, Section, SectionId,
};

use limits::WorkLimits;

type Bytes<'a> = EndianSlice<'a, LittleEndian>;
type Dwarf<'a> = gimli::Dwarf<Bytes<'a>>;
type Unit<'a> = gimli::Unit<Bytes<'a>>;
type Header<'a> = gimli::UnitHeader<Bytes<'a>>;

const MAX_UNITS: usize = 1 << 18;
/// The shortest abbreviation has five bytes, and takes over a hundred once it is parsed.
const KEPT_PER_ABBREVIATION_BYTE: usize = 24;

struct CostChecker<'a> {
    dwarf: Dwarf<'a>,
    /// The units, in the order of the file.
    units: Vec<Unit<'a>>,
    limits: WorkLimits,
}

/// Whether blazesym can use these sections within the limits on time and memory. `shared_strings` are those that `dwz`
/// has moved to another file.
pub(super) fn is_within_limits(sections: &[(&str, Vec<u8>)], shared_strings: &[u8]) -> bool {
    let section =
        |id: SectionId| sections.iter().find(|(name, _)| *name == id.name()).map_or(&[][..], |(_, bytes)| bytes);
    let Ok(mut dwarf) = Dwarf::load(|id| Ok::<_, Infallible>(Bytes::new(section(id), LittleEndian)));
    dwarf.set_sup(Dwarf { debug_str: Bytes::new(shared_strings, LittleEndian).into(), ..Dwarf::default() });
    // A string without an end is searched to the section's, and gives an error in place of its length.
    let strings = [section(SectionId::DebugStr), section(SectionId::DebugLineStr), shared_strings];
    let limits =
        WorkLimits::for_size(sections.iter().map(|(_, bytes)| bytes.len()).sum::<usize>() + shared_strings.len());
    let mut checker = CostChecker { dwarf, units: Vec::new(), limits };
    strings.iter().all(|bytes| matches!(bytes.last(), None | Some(0)))
        && checker.read_units(strings.iter().map(|bytes| bytes.len()).sum()).is_some()
        && checker.units.iter().all(|unit| checker.check_entries(unit).is_some())
}

/// Each step gives `None` once the DWARF is refused.
impl<'a> CostChecker<'a> {
    fn read_units(&mut self, string_bytes: usize) -> Option<()> {
        let mut headers = self.dwarf.units();
        let headers: Vec<Header> = std::iter::from_fn(|| headers.next().ok()?).take(MAX_UNITS + 1).collect();
        if headers.len() > MAX_UNITS {
            return None;
        }
        let tables = self.abbreviations(&headers)?;
        for header in headers {
            if matches!(header.type_(), gimli::UnitType::Type { .. } | gimli::UnitType::SplitType { .. }) {
                continue;
            }
            let table = tables.get(&header.debug_abbrev_offset().0)?;
            self.check_root(&header, table)?;
            match Unit::new_with_abbreviations(&self.dwarf, header, Arc::clone(table)) {
                Ok(unit) => {
                    self.limits.read(unit.name.iter().chain(&unit.comp_dir).map(|text| text.len()).sum())?;
                    self.limits.keep(2 * size_of::<Unit>())?;
                    self.check_lines(&unit)?;
                    self.units.push(Unit { line_program: None, ..unit });
                }
                // blazesym passes over it too, perhaps after reading its name and its folder.
                Err(_) => self.limits.read(2 * string_bytes)?,
            }
        }
        Some(())
    }

    /// Parses the abbreviation tables, by offset. They must not overlap, or each unit could cost as much as all of
    /// them.
    fn abbreviations(&self, headers: &[Header]) -> Option<BTreeMap<usize, Arc<Abbreviations>>> {
        let section = self.dwarf.debug_abbrev.reader().slice();
        self.limits.keep(KEPT_PER_ABBREVIATION_BYTE * section.len())?;
        let mut starts: Vec<usize> = headers.iter().map(|header| header.debug_abbrev_offset().0).collect();
        starts.sort_unstable();
        starts.dedup();
        let ends = starts.iter().copied().skip(1).chain([section.len()]);
        let parse = |(&start, end)| {
            // The extra byte begins a number that never ends, so a table that runs into the next one fails to parse.
            let bytes = [section.get(start..end).unwrap_or_default(), &[0x80]].concat();
            Some((start, Arc::new(DebugAbbrev::new(&bytes, LittleEndian).abbreviations(DebugAbbrevOffset(0)).ok()?)))
        };
        starts.iter().zip(ends).map(parse).collect()
    }

    /// Making a unit parses its first entry and the header of its line table, so those are counted beforehand.
    fn check_root(&self, header: &Header<'a>, table: &Abbreviations) -> Option<()> {
        let mut entries = header.entries(table);
        let Some(root) = entries.next_dfs().ok()? else { return Some(()) };
        root.attrs().iter().try_for_each(|attribute| match attribute.value() {
            AttributeValue::DebugLineRef(offset) => self.check_line_header(offset.0),
            _ => self.limits.read(limits::FIELD),
        })
    }

    /// Counts the search for a string's end, and returns the length if `value` is a string.
    fn check_string(&self, unit: &Unit<'a>, value: AttributeValue<Bytes<'a>>) -> Option<Option<usize>> {
        let length = self.dwarf.attr_string(unit, value).ok().map(|text| text.len());
        self.limits.read(length.unwrap_or(0)).map(|()| length)
    }
}
