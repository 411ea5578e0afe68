//! Names from the table that Go's runtime keeps of its functions, which even a stripped program has.

use std::fs::File;

use memsampler_facts::AddrRange;
use memsampler_process::Binary;
use memsampler_symbolize::FunctionTable;
use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection};

/// Go 1.18, and 1.20 and later.
pub(super) const MAGICS: [u32; 2] = [0xffff_fff0, 0xffff_fff1];
/// Where the description of a module has the start of its code.
const MODULE_TEXT: u64 = 176;
const MAX_NAME: usize = 512;
/// The runtime's functions come early in a program, after a few small packages.
const MAX_SEARCHED: u64 = 20_000;
/// Which of a function's extra data names the function that it wraps.
const WRAP_INFO: u64 = 7;

/// Fills a buffer from an offset in the file, or from an address in the process, and says how far it got.
pub(super) type Read<'a> = &'a dyn Fn(&mut [u8], u64) -> usize;

/// All but `text` and `count` are offsets in the file, or addresses if the table is read from the process.
pub(super) struct GoTable {
    /// Whether it is of Go 1.20 or later, where a function's description also has its first line.
    has_start_lines: bool,
    text: u64,
    count: u64,
    names: u64,
    functions: u64,
}

fn number<const N: usize>(read: Read<'_>, base: u64, offset: u64) -> Option<u64> {
    let mut bytes = [0; 8];
    (read(&mut bytes[..N], base.checked_add(offset)?) == N).then(|| u64::from_le_bytes(bytes))
}

fn reader(file: &File) -> impl Fn(&mut [u8], u64) -> usize {
    |buffer, offset| std::os::unix::fs::FileExt::read_at(file, buffer, offset).unwrap_or(0)
}

pub(super) fn find(file: &File) -> Option<Box<dyn FunctionTable>> {
    let binary = Binary::new(file);
    let elf = ElfFile64::<LittleEndian, _>::parse(&binary).ok()?;
    let offset_of = |name| Some(elf.section_by_name(name)?.file_range()?.0);
    let header = offset_of(".gopclntab").or_else(|| offset_of(".data.rel.ro.gopclntab"))?;
    Some(Box::new(GoTable::parse(&reader(file), header, offset_of(".go.module"))?))
}

impl FunctionTable for GoTable {
    fn name(&self, file: &File, address: u64) -> Option<String> {
        self.look_up(&reader(file), address)
    }
}

impl GoTable {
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
            functions,
        })
    }

    /// The name of the function that holds `address`.
    pub fn look_up(&self, read: Read<'_>, address: u64) -> Option<String> {
        self.name_of(read, self.index_of(read, address)?)
    }

    /// The code of one of the runtime's own functions.
    pub fn runtime_function(&self, read: Read<'_>, name: &str) -> Option<AddrRange> {
        let is_named = |&index: &u64| self.name_of(read, index).is_some_and(|found| found == name);
        let index = (0..self.count.min(MAX_SEARCHED)).find(is_named)?;
        let start = |index: u64| self.text.checked_add(number::<4>(read, self.functions, 8 * index)?);
        Some(start(index)?..start(index + 1)?)
    }

    /// The function that the compiler's wrapper at `address` calls. `extra_data` is the module's `gofunc`.
    pub fn wrapped(&self, read: Read<'_>, address: u64, extra_data: u64) -> Option<u64> {
        let description = self.description(read, self.index_of(read, address)?)?;
        // The offsets of the tables by address follow the fixed part, and then those of the extra data.
        let fixed_size = if self.has_start_lines { 44 } else { 40 };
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
        let mut name = [0; MAX_NAME];
        let length = read(&mut name, self.names.checked_add(number::<4>(read, description, 4)?)?);
        Some(String::from_utf8_lossy(name[..length].split(|&byte| byte == 0).next()?).into_owned())
    }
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
