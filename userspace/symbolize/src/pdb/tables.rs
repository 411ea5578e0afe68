//! The tables of an assembly's metadata, which are those of ECMA-335 II.22.

use std::ops::Range;

use crate::pdb::bytes::Bytes;
pub use crate::pdb::metadata::stream_range;
use crate::pdb::metadata::table_rows;
use Column::{Blob, Fixed, Guid, Row, Text};

/// The table of the types that an assembly refers to.
pub const TYPE_REFERENCES: usize = 0x01;
/// The table of the types that it defines.
pub const TYPES: usize = 0x02;
/// The table of its fields.
pub const FIELDS: usize = 0x04;
/// The table of its methods.
pub const METHODS: usize = 0x06;
/// The table that gives the type around each nested type.
pub const NESTING: usize = 0x29;
/// The number of tables whose columns are known here.
pub const TABLES: usize = NESTING + 1;
/// The most bytes that come before the first table of a `#~` stream.
pub const MAX_HEADER: usize = 24 + 4 * 64;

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
const LAYOUTS: [&[Column]; TABLES] = [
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

/// What decides the widths of the columns.
#[derive(Debug, Clone)]
pub struct Schema {
    heap_sizes: u32,
    rows: [u32; 64],
}

impl Schema {
    /// Reads the header of a `#~` stream. Also gives the offsets of each table in the stream.
    pub fn of_stream(stream: &[u8]) -> Option<(Self, [Range<usize>; TABLES])> {
        let mut rest = Bytes(stream);
        let (heap_sizes, rows) = table_rows(&mut rest)?;
        let schema = Self { heap_sizes, rows };
        let mut end = stream.len() - rest.0.len();
        let ranges = std::array::from_fn(|table| {
            let start = end;
            end += rows[table] as usize * schema.row_size(table);
            start..end
        });
        Some((schema, ranges))
    }

    /// The schema of an assembly that is being emitted, in which all indexes have two bytes until any needs four.
    pub fn uniform(is_large: bool) -> Self {
        if is_large { Self { heap_sizes: 7, rows: [u32::MAX; 64] } } else { Self { heap_sizes: 0, rows: [0; 64] } }
    }

    fn width(&self, column: Column) -> usize {
        let is_large = match column {
            Fixed(bytes) => return bytes,
            Text => self.heap_sizes & 1 != 0,
            Guid => self.heap_sizes & 2 != 0,
            Blob => self.heap_sizes & 4 != 0,
            Row(bits, targets) => targets.iter().any(|&target| self.rows[target] >> (16 - bits) != 0),
        };
        if is_large { 4 } else { 2 }
    }

    /// The bytes of each row of a table.
    pub fn row_size(&self, table: usize) -> usize {
        LAYOUTS[table].iter().map(|&column| self.width(column)).sum()
    }

    /// The first `N` columns of a row. Neighbouring columns of a fixed size count as one, of which only the first four
    /// bytes are given.
    pub fn columns<const N: usize>(&self, table: usize, row: &[u8]) -> Option<[u32; N]> {
        let mut row = Bytes(row);
        let mut values = [0; N];
        for (value, &column) in values.iter_mut().zip(LAYOUTS[table]) {
            *value = row.number(self.width(column))?;
        }
        Some(values)
    }
}
