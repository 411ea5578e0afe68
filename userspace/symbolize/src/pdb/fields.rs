//! The types that an assembly declares, with their static fields. The tables are those of ECMA-335 II.22.

use std::fs::File;

use memsampler_process::Binary;
use object::read::pe::{ImageNtHeaders, PeFile};
use object::{ReadRef, pe};

use crate::pdb::bytes::{Bytes, MAX_BYTES};
use crate::pdb::metadata::{stream, table_rows};
use Column::{Blob, Fixed, Guid, Row, Text};

const TYPES: usize = 0x02;
const FIELDS: usize = 0x04;
const NESTING: usize = 0x29;
/// Twenty times the types or the fields of the largest framework assembly.
const MAX_ROWS: u32 = 1 << 19;
const MAX_NAME: usize = 256;
const MAX_NESTING: usize = 8;
/// The limit on all names together. Rows share their strings, so the file's size does not bound them.
const MAX_NAME_BYTES: usize = 32 << 20;

#[derive(Clone, Copy)]
enum Column {
    Fixed(usize),
    Text,
    Guid,
    Blob,
    /// A row of one of these tables, with this many bits to say which.
    Row(u32, &'static [usize]),
}

const TYPE: Column = Row(0, &[TYPES]);
const FIELD: Column = Row(0, &[FIELDS]);
const METHOD: Column = Row(0, &[0x06]);
const ANY_TYPE: Column = Row(2, &[TYPES, 0x01, 0x1b]);
const ANY_METHOD: Column = Row(1, &[0x06, 0x0a]);
const IMPLEMENTATION: Column = Row(2, &[0x26, 0x23, 0x27]);
const ATTRIBUTED: Column = Row(5, &[0, 1, 2, 4, 6, 8, 9, 10, 14, 17, 20, 23, 26, 27, 32, 35, 38, 39, 40, 42, 43, 44]);

/// Tables follow each other with no offsets, so finding one takes the width of every one before it.
const LAYOUTS: [&[Column]; NESTING + 1] = [
    &[Fixed(2), Text, Guid, Guid, Guid],
    &[Row(2, &[0x00, 0x1a, 0x23, 0x01]), Text, Text],
    &[Fixed(4), Text, Text, ANY_TYPE, FIELD, METHOD],
    &[FIELD],
    &[Fixed(2), Text, Blob],
    &[METHOD],
    &[Fixed(8), Text, Blob, Row(0, &[0x08])],
    &[Row(0, &[0x08])],
    &[Fixed(4), Text],
    &[TYPE, ANY_TYPE],
    &[Row(3, &[TYPES, 0x01, 0x1a, 0x06, 0x1b]), Text, Blob],
    &[Fixed(2), Row(2, &[FIELDS, 0x08, 0x17]), Blob],
    &[ATTRIBUTED, Row(3, &[0x06, 0x0a]), Blob],
    &[Row(1, &[FIELDS, 0x08]), Blob],
    &[Fixed(2), Row(2, &[TYPES, 0x06, 0x20]), Blob],
    &[Fixed(6), TYPE],
    &[Fixed(4), FIELD],
    &[Blob],
    &[TYPE, Row(0, &[0x14])],
    &[Row(0, &[0x14])],
    &[Fixed(2), Text, ANY_TYPE],
    &[TYPE, Row(0, &[0x17])],
    &[Row(0, &[0x17])],
    &[Fixed(2), Text, Blob],
    &[Fixed(2), METHOD, Row(1, &[0x14, 0x17])],
    &[TYPE, ANY_METHOD, ANY_METHOD],
    &[Text],
    &[Blob],
    &[Fixed(2), Row(1, &[FIELDS, 0x06]), Text, Row(0, &[0x1a])],
    &[Fixed(4), FIELD],
    &[Fixed(8)],
    &[Fixed(4)],
    &[Fixed(16), Blob, Text, Text],
    &[Fixed(4)],
    &[Fixed(12)],
    &[Fixed(12), Blob, Text, Text, Blob],
    &[Fixed(4), Row(0, &[0x23])],
    &[Fixed(12), Row(0, &[0x23])],
    &[Fixed(4), Text, Blob],
    &[Fixed(8), Text, Text, IMPLEMENTATION],
    &[Fixed(8), Text, IMPLEMENTATION],
    &[TYPE, TYPE],
];

/// A type, as its assembly declares it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct DeclaredType {
    /// As reflection spells it, such as ``Shop.Box`1+Lid``.
    pub name: String,
    /// Its static fields that are neither constants nor data in the file, in their order.
    pub static_fields: Vec<String>,
}

/// An assembly's types, in the order of their tokens. `None` if the file is no assembly, is damaged, or has too many names.
pub fn declared_types(assembly: &File) -> Option<Vec<DeclaredType>> {
    declared_in(&Binary::new(assembly))
}

pub(crate) fn declared_in<'a>(file: impl ReadRef<'a>) -> Option<Vec<DeclaredType>> {
    // An assembly for any processor has 32-bit headers.
    read(metadata::<pe::ImageNtHeaders32>(file).or_else(|| metadata::<pe::ImageNtHeaders64>(file))?, MAX_NAME_BYTES)
}

fn metadata<'a, Headers: ImageNtHeaders>(assembly: impl ReadRef<'a>) -> Option<&'a [u8]> {
    let file = PeFile::<Headers, _>::parse(assembly).ok()?;
    let sections = file.section_table();
    let (header, _) = file.data_directory(pe::IMAGE_DIRECTORY_ENTRY_COM_DESCRIPTOR)?.file_range(&sections).ok()?;
    let header: &pe::ImageCor20Header = assembly.read_at(header.into()).ok()?;
    let (offset, size) =
        header.meta_data.file_range(&sections).ok().filter(|&(_, size)| u64::from(size) <= MAX_BYTES)?;
    assembly.read_bytes_at(offset.into(), size.into()).ok()
}

/// The first `N` columns of each row of a table.
fn table<const N: usize>(metadata: &[u8], wanted: usize) -> Option<Vec<[u32; N]>> {
    let mut tables = Bytes(stream(metadata, b"#~")?);
    let (heap_sizes, rows) = table_rows(&mut tables)?;
    let index = |is_large| if is_large { 4 } else { 2 };
    let width = |column: &Column| match *column {
        Fixed(bytes) => bytes,
        Text => index(heap_sizes & 1 != 0),
        Guid => index(heap_sizes & 2 != 0),
        Blob => index(heap_sizes & 4 != 0),
        Row(bits, targets) => index(targets.iter().any(|&target| rows[target] >> (16 - bits) != 0)),
    };
    let row_size = |table: usize| LAYOUTS[table].iter().map(width).sum::<usize>();
    tables.take((0..wanted).map(|table| rows[table] as usize * row_size(table)).sum())?;
    let bytes = tables.take(rows[wanted] as usize * row_size(wanted)).filter(|_| rows[wanted] <= MAX_ROWS)?;
    let columns =
        |mut row: Bytes| std::array::from_fn(|column| row.number(width(&LAYOUTS[wanted][column])).unwrap_or(0));
    Some(bytes.chunks_exact(row_size(wanted)).map(Bytes).map(columns).collect())
}

fn read(metadata: &[u8], mut bytes_left: usize) -> Option<Vec<DeclaredType>> {
    const STATIC: u32 = 0x10;
    const CONSTANT_OR_DATA: u32 = 0x40 | 0x100;
    let strings = stream(metadata, b"#Strings")?;
    let text = |index: u32| {
        let rest = strings.get(index as usize..).unwrap_or_default();
        String::from_utf8_lossy(&rest[..rest.iter().take(MAX_NAME).take_while(|&&byte| byte != 0).count()])
    };
    let types = table::<5>(metadata, TYPES)?;
    let fields = table::<2>(metadata, FIELDS)?;
    let position = |row: u32| (row as usize).checked_sub(1).filter(|&position| position < types.len());
    let mut outers = vec![None; types.len()];
    for [inner, outer] in table(metadata, NESTING)? {
        outers[position(inner)?] = Some(position(outer)?);
    }
    let mut keep = |name: String| {
        bytes_left = bytes_left.checked_sub(size_of::<String>() + name.len())?;
        Some(name)
    };
    let declare = |(number, &[.., first_field]): (usize, &[u32; 5])| {
        let nesting = std::iter::successors(Some(number), |&inner| outers[inner]).take(MAX_NESTING);
        let mut names: Vec<String> = nesting
            .map(|number| match types[number] {
                [_, name, namespace, ..] if text(namespace).is_empty() => text(name).into_owned(),
                [_, name, namespace, ..] => format!("{}.{}", text(namespace), text(name)),
            })
            .collect();
        names.reverse();
        // A type's fields run up to the next type's first.
        let end = types.get(number + 1).map_or(Some(fields.len()), |next| (next[4] as usize).checked_sub(1))?;
        let own = fields.get((first_field as usize).checked_sub(1)?..end)?.iter();
        let statics = own.filter(|[flags, _]| flags & (STATIC | CONSTANT_OR_DATA) == STATIC);
        let static_fields = statics.map(|&[_, name]| keep(text(name).into_owned())).collect::<Option<_>>()?;
        Some(DeclaredType { name: keep(names.join("+"))?, static_fields })
    };
    types.iter().enumerate().map(declare).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// `Shop.Cart` has a static field and a constant, and `Line` within it a static and an instance field.
    fn sample() -> Vec<u8> {
        let halves = |values: &[u16]| values.iter().flat_map(|value| value.to_le_bytes()).collect::<Vec<_>>();
        let tables = [
            halves(&[0, 0, 2, 0, 0x14, 0, 0x200, 0, 0, 0, 0, 0, 2, 0, 4, 0, 1, 0]),
            halves(&[0, 0, 6, 1, 0, 1, 1, 0, 0, 11, 0, 0, 3, 1]),
            halves(&[0x10, 16, 0, 0x50, 1, 0, 0x16, 20, 0, 0x06, 1, 0, 2, 1]),
        ]
        .concat();
        let strings = b"\0Shop\0Cart\0Line\0All\0None\0";
        let size = tables.len() as u16;
        let start = 52;
        let directory =
            [&halves(&[0, 2, start, 0, size, 0])[..], b"#~\0\0", &halves(&[start + size, 0, 25, 0])].concat();
        [&b"BSJB"[..], &[0; 12], &directory, b"#Strings\0\0\0\0", &tables, strings].concat()
    }

    #[test]
    fn names_nested_types_and_their_static_fields() {
        let declared = |name: &str, field: &str| DeclaredType { name: name.into(), static_fields: vec![field.into()] };
        assert_eq!(
            read(&sample(), MAX_NAME_BYTES).unwrap(),
            [declared("Shop.Cart", "All"), declared("Shop.Cart+Line", "None")]
        );
    }

    #[test]
    fn names_past_the_limit_give_no_types() {
        let bytes = 4 * size_of::<String>() + ["Shop.Cart", "All", "Shop.Cart+Line", "None"].concat().len();
        assert!(read(&sample(), bytes).is_some() && read(&sample(), bytes - 1).is_none());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn damage_gives_no_more_than_the_bytes_hold(changes in prop::collection::vec((0..sample().len(), any::<u8>()), 1..4)) {
            let mut bytes = sample();
            changes.into_iter().for_each(|(position, byte)| bytes[position] = byte);
            prop_assert!(read(&bytes, MAX_NAME_BYTES).unwrap_or_default().len() <= bytes.len() / 14);
        }
    }
}
