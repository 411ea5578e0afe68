//! What a line table costs. blazesym parses it anew for each unit that names it.

use gimli::{AttributeValue, FileEntry, LineInstruction, Reader, Section};

use super::limits::FIELD;
use super::{Bytes, CostChecker, Unit};

/// The limit on a header, which is enough for tens of thousands of files. One byte of it can take a hundred once it is
/// parsed.
const MAX_HEADER: usize = 2 << 20;
const ROW: usize = 24;
/// The bytes of one sequence, including the address range that it adds to its unit.
const SEQUENCE: usize = 64;
const PATH: usize = 40;

impl<'a> CostChecker<'a> {
    pub(super) fn check_line_header(&self, offset: usize) -> Option<()> {
        let length = |mut table: Bytes| {
            table.skip(offset)?;
            let (_, format) = table.read_initial_length()?;
            let address_sizes = if table.read_u16()? >= 5 { 2 } else { 0 };
            table.skip(address_sizes)?;
            table.read_length(format)
        };
        let length = length(*self.dwarf.debug_line.reader()).unwrap_or(0);
        self.limits.read(FIELD * (1 + (length <= MAX_HEADER).then_some(length)?))
    }

    pub(super) fn check_lines(&self, unit: &Unit<'a>) -> Option<()> {
        let Some(header) = unit.line_program.as_ref().map(|program| program.header()) else { return Some(()) };
        self.limits.keep(size_of_val(header.file_names()) + size_of_val(header.include_directories()))?;
        // `dwz` makes many of these for one table. They have no code, so only its header is read.
        if unit.header.type_() == gimli::UnitType::Partial {
            return Some(());
        }
        let check_file = |file: &FileEntry<Bytes<'a>>| {
            let length =
                |text: Option<AttributeValue<_>>| text.map_or(Some(None), |text| self.check_string(unit, text));
            length(Some(file.path_name()))?;
            let folder = length(file.directory(header))?.unwrap_or(0);
            self.limits.keep(PATH + unit.comp_dir.map_or(0, |text| text.len()) + folder)
        };
        header.file_names().iter().try_for_each(check_file)?;
        self.limits.read(FIELD * header.raw_program_buf().len())?;
        let mut instructions = header.instructions();
        while let Ok(Some(instruction)) = instructions.next_instruction(header) {
            match instruction {
                LineInstruction::Special(_) | LineInstruction::Copy => self.limits.keep(ROW)?,
                LineInstruction::EndSequence => self.limits.keep(SEQUENCE)?,
                LineInstruction::DefineFile(file) => self.limits.keep(size_of_val(&file)).and(check_file(&file))?,
                _ => {}
            }
        }
        Some(())
    }
}
