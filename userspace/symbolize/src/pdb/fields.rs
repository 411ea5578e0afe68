//! The types that an assembly declares, with their static fields.

use std::fs::File;

use memsampler_process::Binary;
use object::read::pe::{ImageNtHeaders, PeFile};
use object::{ReadRef, pe};

use crate::pdb::bytes::MAX_BYTES;
use crate::pdb::metadata::stream;
use crate::pdb::tables::{FIELDS, NESTING, Schema, TYPES};

/// Twenty times the types or the fields of the largest framework assembly.
const MAX_ROWS: usize = 1 << 19;
const MAX_NAME: usize = 256;
const MAX_NESTING: usize = 8;
/// The limit on all names together. Rows share their strings, so the file's size does not bound them.
const MAX_NAME_BYTES: usize = 32 << 20;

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
    let tables = stream(metadata, b"#~")?;
    let (schema, ranges) = Schema::of_stream(tables)?;
    let rows = tables.get(ranges[wanted].clone())?.chunks_exact(schema.row_size(wanted));
    (rows.len() <= MAX_ROWS).then_some(())?;
    rows.map(|row| schema.columns(wanted, row)).collect()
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
