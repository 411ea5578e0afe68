//! An assembly's metadata, read from the target's memory a row at a time. The tables are those of ECMA-335 II.22.

use std::sync::OnceLock;

use memsampler_facts::AddrRange;
use memsampler_process::TargetMemory;
use memsampler_symbolize::pdb::tables::{FIELDS, METHODS, NESTING, Schema, TYPE_REFERENCES, TYPES};
use rustc_hash::FxHashMap;

const MAX_NAME: usize = 512;
const MAX_SIGNATURE: u64 = 1024;
const MAX_NESTING: usize = 8;
const MAX_NESTED_TYPES: u32 = 1 << 18;
const STATIC_FIELD: u32 = 0x10;

/// The bytes of a table or a heap. Those of an emitted assembly lie in several pieces.
#[derive(Debug, Clone, Default)]
pub(crate) struct Pool(pub Vec<AddrRange>);

impl Pool {
    /// The addresses from `offset` to the end of its piece.
    fn rest(&self, mut offset: u64) -> Option<AddrRange> {
        for piece in &self.0 {
            match offset.checked_sub(piece.end - piece.start) {
                Some(beyond) => offset = beyond,
                None => return Some(piece.start + offset..piece.end),
            }
        }
        None
    }

    /// At most `limit` bytes.
    fn read(&self, memory: &dyn TargetMemory, offset: u64, limit: u64) -> Option<Vec<u8>> {
        let rest = self.rest(offset)?;
        let mut bytes = vec![0; (rest.end - rest.start).min(limit) as usize];
        let count = memory.read(rest.start, &mut bytes);
        bytes.truncate(count);
        Some(bytes)
    }
}

pub(crate) struct Metadata {
    schema: Schema,
    tables: Vec<Pool>,
    strings: Pool,
    blobs: Pool,
    /// The row of the type around each nested type.
    outer_types: OnceLock<FxHashMap<u32, u32>>,
}

impl Metadata {
    pub fn new(schema: Schema, tables: Vec<Pool>, strings: Pool, blobs: Pool) -> Self {
        Self { schema, tables, strings, blobs, outer_types: OnceLock::new() }
    }

    /// The first `N` columns of a row. Rows count from 1.
    fn row<const N: usize>(&self, memory: &dyn TargetMemory, table: usize, row: u32) -> Option<[u32; N]> {
        let size = self.schema.row_size(table) as u64;
        let bytes = self.tables.get(table)?.read(memory, u64::from(row.checked_sub(1)?) * size, size)?;
        self.schema.columns(table, &bytes)
    }

    fn text(&self, memory: &dyn TargetMemory, index: u32) -> Option<String> {
        let mut bytes = self.strings.read(memory, index.into(), MAX_NAME as u64)?;
        bytes.truncate(bytes.iter().position(|&byte| byte == 0).unwrap_or(bytes.len()));
        Some(String::from_utf8_lossy(&bytes).into_owned())
    }

    fn qualified(&self, memory: &dyn TargetMemory, namespace: u32, name: u32) -> Option<String> {
        let namespace = self.text(memory, namespace)?;
        let name = self.text(memory, name).filter(|name| !name.is_empty())?;
        Some(if namespace.is_empty() { name } else { format!("{namespace}.{name}") })
    }

    /// The name of a type that the assembly defines, without the types around it.
    fn own_type_name(&self, memory: &dyn TargetMemory, row: u32) -> Option<String> {
        let [_flags, name, namespace] = self.row(memory, TYPES, row)?;
        self.qualified(memory, namespace, name)
    }

    /// The name of a type in a signature, without the types around it. The token's low bits give its table.
    pub fn token_name(&self, memory: &dyn TargetMemory, token: u32) -> Option<String> {
        let table = *[TYPES, TYPE_REFERENCES].get(token as usize & 3)?;
        let [_flags_or_scope, name, namespace] = self.row(memory, table, token >> 2)?;
        self.qualified(memory, namespace, name)
    }

    /// The name of a type that the assembly defines, as reflection spells it: ``Shop.Box`1+Lid``.
    pub fn type_name(&self, memory: &dyn TargetMemory, row: u32) -> Option<String> {
        let outer_types = self.outer_types.get_or_init(|| {
            let rows = (1..=MAX_NESTED_TYPES).map_while(|row| self.row(memory, NESTING, row));
            rows.map(|[inner, outer]| (inner, outer)).collect()
        });
        let nesting = std::iter::successors(Some(row), |inner| outer_types.get(inner).copied()).take(MAX_NESTING);
        let mut names = nesting.map(|row| self.own_type_name(memory, row)).collect::<Option<Vec<_>>>()?;
        names.reverse();
        Some(names.join("+"))
    }

    /// The name of a field, if it is static.
    pub fn static_field(&self, memory: &dyn TargetMemory, row: u32) -> Option<String> {
        let [flags, name] = self.row(memory, FIELDS, row)?;
        self.text(memory, name).filter(|_| flags & STATIC_FIELD != 0)
    }

    /// A method's name, and the blob of its signature with the length in front.
    pub fn method(&self, memory: &dyn TargetMemory, row: u32) -> Option<(String, Vec<u8>)> {
        let [_code_and_flags, name, signature] = self.row(memory, METHODS, row)?;
        Some((self.text(memory, name)?, self.blobs.read(memory, signature.into(), MAX_SIGNATURE)?))
    }
}
