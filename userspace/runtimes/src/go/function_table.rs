//! Names and lines from the table that Go's runtime keeps of its functions, which even a stripped program has.

use std::fs::File;

use memsampler_facts::{AddrRange, Symbol};
use memsampler_process::Binary;
use memsampler_symbolize::FunctionTable;
use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection};

use crate::api::cursor::Cursor;

/// Go 1.18, and 1.20 and later.
pub(super) const MAGICS: [u32; 2] = [0xffff_fff0, 0xffff_fff1];
/// Where the description of a module has the start of its code.
const MODULE_TEXT: u64 = 176;
const MAX_NAME: usize = 512;
/// The runtime's functions come early in a program, after a few small packages.
const MAX_SEARCHED: u64 = 20_000;
/// Which of a function's extra data names the function that it wraps.
const WRAP_INFO: u64 = 7;
/// Which of a function's tables by address has the inlined call.
const INLINED_CALLS: u64 = 2;
const MAX_VALUE_TABLE: usize = 16 << 10;
const INSTRUCTION_UNIT: u64 = if cfg!(target_arch = "x86_64") { 1 } else { 4 };

/// Fills a buffer from an offset in the file, or from an address in the process, and says how far it got.
pub(super) type Read<'a> = &'a dyn Fn(&mut [u8], u64) -> usize;

/// All but `text` and `count` are offsets in the file, or addresses if the table is read from the process.
pub(super) struct GoTable {
    /// Whether it is of Go 1.20 or later, where a function's description also has its first line.
    has_start_lines: bool,
    text: u64,
    count: u64,
    names: u64,
    /// For each unit of compilation, the offsets of its files' names, and those names.
    units: u64,
    files: u64,
    /// The tables from an address to a number, such as its line.
    values: u64,
    functions: u64,
}

fn number<const N: usize>(read: Read<'_>, base: u64, offset: u64) -> Option<u64> {
    let mut bytes = [0; 8];
    (read(&mut bytes[..N], base.checked_add(offset)?) == N).then(|| u64::from_le_bytes(bytes))
}

pub(super) fn reader(file: &File) -> impl Fn(&mut [u8], u64) -> usize {
    |buffer, offset| std::os::unix::fs::FileExt::read_at(file, buffer, offset).unwrap_or(0)
}

pub(super) fn find(file: &File) -> Option<Box<dyn FunctionTable>> {
    Some(Box::new(GoTable::of_file(file)?))
}

impl FunctionTable for GoTable {
    fn symbol(&self, file: &File, address: u64) -> Option<Symbol> {
        let read = reader(file);
        let (file, line) = self.source(&read, address).unwrap_or_default();
        Some(Symbol { name: self.look_up(&read, address)?, file, line })
    }
}

impl GoTable {
    pub fn of_file(file: &File) -> Option<Self> {
        let binary = Binary::new(file);
        let elf = ElfFile64::<LittleEndian, _>::parse(&binary).ok()?;
        let offset_of = |name| Some(elf.section_by_name(name)?.file_range()?.0);
        let header = offset_of(".gopclntab").or_else(|| offset_of(".data.rel.ro.gopclntab"))?;
        Self::parse(&reader(file), header, offset_of(".go.module"))
    }

    pub fn parse(read: Read<'_>, header: u64, module: Option<u64>) -> Option<Self> {
        let magic = number::<4>(read, header, 0).filter(|&magic| MAGICS.contains(&(magic as u32)))?;
        let field = |index: u64| number::<8>(read, header, 8 * index);
        // Since Go 1.26 the header leaves it out.
        let text = field(3).filter(|&text| text != 0).or_else(|| number::<8>(read, module?, MODULE_TEXT));
        let names = header.checked_add(field(4)?)?;
        let functions = header.checked_add(field(8)?)?;
        Some(Self {
            has_start_lines: magic as u32 != MAGICS[0],
            text: text.filter(|&text| text != 0)?,
            count: u32::try_from(field(1)?).ok()?.into(),
            names,
            units: header.checked_add(field(5)?)?,
            files: header.checked_add(field(6)?)?,
            values: header.checked_add(field(7)?)?,
            functions,
        })
    }

    /// The name of the function that holds `address`.
    pub fn look_up(&self, read: Read<'_>, address: u64) -> Option<String> {
        self.name_of(read, self.index_of(read, address)?)
    }

    /// The code of one of the runtime's own functions.
    pub fn runtime_function(&self, read: Read<'_>, name: &str) -> Option<AddrRange> {
        self.runtime_functions(read, [name]).map(|[code]| code)
    }

    /// The same for several, in one search.
    pub fn runtime_functions<const N: usize>(&self, read: Read<'_>, names: [&str; N]) -> Option<[AddrRange; N]> {
        let start = |index: u64| self.text.checked_add(number::<4>(read, self.functions, 8 * index)?);
        let mut found: [AddrRange; N] = [const { 0..0 }; N];
        for index in 0..self.count.min(MAX_SEARCHED) {
            let name = self.name_of(read, index).unwrap_or_default();
            let wanted = names.iter().zip(&mut found).find(|(wanted, code)| **wanted == name && code.end == 0);
            if let Some((_, code)) = wanted {
                *code = start(index)?..start(index + 1)?;
            }
            if found.iter().all(|code| !code.is_empty()) {
                return Some(found);
            }
        }
        None
    }

    /// The file and line of `address`. Inlined code has none, since they would not be those of the function that is named.
    fn source(&self, read: Read<'_>, address: u64) -> Option<(String, u32)> {
        let description = self.description(read, self.index_of(read, address)?)?;
        let field = |offset: u64| number::<4>(read, description, offset);
        let offset = address.checked_sub(self.text.checked_add(field(0)?)?)?;
        let value = |table: u64| self.value_at(read, Some(table).filter(|&table| table != 0)?, offset);
        let inlined_calls = field(self.fixed_size() + 4 * INLINED_CALLS).filter(|_| field(28) > Some(INLINED_CALLS));
        inlined_calls.and_then(value).is_none().then_some(())?;
        let name = number::<4>(read, self.units, 4 * (field(32)? + u64::from(value(field(20)?)?)))?;
        Some((text_at(read, self.files.checked_add(name)?), value(field(24)?)?))
    }

    /// A table has pairs of a change of the value and the length of the code that has it. A negative value is none.
    fn value_at(&self, read: Read<'_>, table: u64, offset: u64) -> Option<u32> {
        let mut bytes = vec![0; MAX_VALUE_TABLE];
        let length = read(&mut bytes, self.values.checked_add(table)?);
        let mut cursor = Cursor::new(&bytes[..length]);
        let mut value = -1i32;
        let mut end = 0u64;
        while end <= offset {
            let change = cursor.varint().filter(|&change| change != 0 || end == 0)? as u32;
            value = value.wrapping_add((change >> 1) as i32 ^ -((change & 1) as i32));
            end = end.checked_add(cursor.varint()?.checked_mul(INSTRUCTION_UNIT)?)?;
        }
        value.try_into().ok()
    }

    /// The offsets of a function's tables by address follow this much of its description, and then those of its extra data.
    fn fixed_size(&self) -> u64 {
        if self.has_start_lines { 44 } else { 40 }
    }

    /// The function that the compiler's wrapper at `address` calls. `extra_data` is the module's `gofunc`.
    pub fn wrapped(&self, read: Read<'_>, address: u64, extra_data: u64) -> Option<u64> {
        let description = self.description(read, self.index_of(read, address)?)?;
        let fixed_size = self.fixed_size();
        let tables = number::<4>(read, description, 28)?;
        number::<1>(read, description, fixed_size - 1).filter(|&count| count > WRAP_INFO)?;
        let offset = number::<4>(read, description, fixed_size + 4 * (tables + WRAP_INFO))?;
        (offset != u64::from(u32::MAX)).then_some(())?;
        self.text.checked_add(number::<4>(read, extra_data, offset)?)
    }

    fn index_of(&self, read: Read<'_>, address: u64) -> Option<u64> {
        // Pairs of where a function starts and where it is described. One more pair gives the end of the last.
        let offset = address.checked_sub(self.text)?;
        let start = |index: u64| number::<4>(read, self.functions, 8 * index);
        let mut low = 0;
        let mut high = self.count;
        (start(low)?..start(high)?).contains(&offset).then_some(())?;
        while high - low > 1 {
            let middle = low.midpoint(high);
            if start(middle)? <= offset {
                low = middle;
            } else {
                high = middle;
            }
        }
        Some(low)
    }

    fn description(&self, read: Read<'_>, index: u64) -> Option<u64> {
        self.functions.checked_add(number::<4>(read, self.functions, 8 * index + 4)?)
    }

    fn name_of(&self, read: Read<'_>, index: u64) -> Option<String> {
        let description = self.description(read, index)?;
        Some(text_at(read, self.names.checked_add(number::<4>(read, description, 4)?)?))
    }
}

fn text_at(read: Read<'_>, address: u64) -> String {
    let mut text = [0; MAX_NAME];
    let length = read(&mut text, address);
    String::from_utf8_lossy(text[..length].split(|&byte| byte == 0).next().unwrap_or_default()).into_owned()
}

/// Looks up names in any bytes, taken as a table.
#[cfg(any(test, fuzzing))]
pub fn fuzz(bytes: &[u8]) {
    let read = |buffer: &mut [u8], offset: u64| {
        std::io::Read::read(&mut bytes.get(offset as usize..).unwrap_or_default(), buffer).unwrap_or(0)
    };
    if let Some(table) = GoTable::parse(&read, 0, Some(0)) {
        for offset in 0..64 {
            table.look_up(&read, table.text.wrapping_add(offset));
            table.source(&read, table.text.wrapping_add(offset));
            table.wrapped(&read, table.text.wrapping_add(offset), 0);
        }
    }
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn any_table_is_survived(words in proptest::collection::vec(proptest::prop_oneof![9 => 0..200u64, 1 => 0..=u64::MAX], 30)) {
        fuzz(&std::iter::once(MAGICS[1].into()).chain(words).flat_map(u64::to_le_bytes).collect::<Vec<u8>>());
    }
}
