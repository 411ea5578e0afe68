//! Parses the schema that describes an event's fields. Versions 4 and 5 have a basic form, and an optional tag carries
//! a second form that adds arrays. Version 6 has a third form.

use crate::api::cursor::Cursor;

use memsampler_facts::text::printable;

const SECOND_FORM_TAG: u8 = 2;
const OBJECT: u32 = 1;
const ARRAY: u32 = 19;
const MAX_DEPTH: u32 = 8;
const MAX_FIELDS: u32 = 1024;

#[derive(Debug, Clone)]
pub(super) struct Field {
    pub name: String,
    pub kind: Kind,
}

/// The type of a field. `Signed` and `Unsigned` hold their size in bytes.
#[derive(Debug, Clone)]
pub(super) enum Kind {
    Signed(usize),
    Unsigned(usize),
    Boolean,
    Char,
    Float,
    Double,
    Decimal,
    Time,
    Guid,
    String,
    Array(Box<Kind>),
    Object(Vec<Field>),
    VariableSigned,
    VariableUnsigned,
    ByteBoolean,
    /// Text with a length prefix. The specification defines this type as a single code unit, but its only writer uses
    /// it for whole strings.
    Utf8,
    FixedUtf8(usize),
    FixedArray(Box<Kind>, usize),
}

pub(super) fn parse(schema: &[u8]) -> Option<Vec<Field>> {
    let mut first = Parser { rest: Cursor::new(schema), is_second_form: false, budget: MAX_FIELDS };
    let fields = first.fields(MAX_DEPTH)?;
    let mut tags = first.rest;
    while let Some((size, tag)) = tags.u32().zip(tags.u8()) {
        if tag == SECOND_FORM_TAG {
            return Parser { rest: tags, is_second_form: true, budget: MAX_FIELDS }.fields(MAX_DEPTH);
        }
        tags.skip(size as usize)?;
    }
    Some(fields)
}

struct Parser<'a> {
    rest: Cursor<'a>,
    is_second_form: bool,
    budget: u32,
}

impl Parser<'_> {
    fn fields(&mut self, depth: u32) -> Option<Vec<Field>> {
        let count = self.rest.u32()?;
        self.budget = self.budget.checked_sub(count)?;
        (0..count).map(|_| self.field(depth)).collect()
    }

    fn field(&mut self, depth: u32) -> Option<Field> {
        let (name, kind) = if self.is_second_form {
            let _size = self.rest.u32()?;
            (self.rest.string()?, self.kind(depth)?)
        } else {
            let kind = self.kind(depth)?;
            (self.rest.string()?, kind)
        };
        Some(Field { name: printable(name), kind })
    }

    fn kind(&mut self, depth: u32) -> Option<Kind> {
        match self.rest.u32()? {
            OBJECT => self.fields(depth.checked_sub(1)?).map(Kind::Object),
            ARRAY => Some(Kind::Array(Box::new(self.kind(depth.checked_sub(1)?)?))),
            code => simple_kind(code),
        }
    }
}

/// Maps a type code to its kind. The codes are those of `System.TypeCode`, plus 17 for a GUID.
fn simple_kind(code: u32) -> Option<Kind> {
    Some(match code {
        3 => Kind::Boolean,
        4 => Kind::Char,
        5 | 7 | 9 | 11 => Kind::Signed(1 << ((code - 5) / 2)),
        6 | 8 | 10 | 12 => Kind::Unsigned(1 << ((code - 6) / 2)),
        13 => Kind::Float,
        14 => Kind::Double,
        15 => Kind::Decimal,
        16 => Kind::Time,
        17 => Kind::Guid,
        18 => Kind::String,
        _ => return None,
    })
}

pub(super) fn parse_version_6(schema: &[u8]) -> Option<Vec<Field>> {
    let mut budget = MAX_FIELDS;
    sized_fields(&mut Cursor::new(schema), MAX_DEPTH, &mut budget)
}

fn sized_fields(rest: &mut Cursor, depth: u32, budget: &mut u32) -> Option<Vec<Field>> {
    let count = rest.u16()?;
    *budget = budget.checked_sub(count.into())?;
    let mut next_field = || {
        let mut field = rest.sized()?;
        let name = printable(field.utf8()?);
        Some(Field { name, kind: short_kind(&mut field, depth, budget)? })
    };
    (0..count).map(|_| next_field()).collect()
}

/// A type of version 6, whose code is one byte.
fn short_kind(rest: &mut Cursor, depth: u32, budget: &mut u32) -> Option<Kind> {
    Some(match rest.u8()?.into() {
        OBJECT => Kind::Object(sized_fields(rest, depth.checked_sub(1)?, budget)?),
        ARRAY => Kind::Array(Box::new(short_kind(rest, depth.checked_sub(1)?, budget)?)),
        20 => Kind::VariableSigned,
        21 => Kind::VariableUnsigned,
        22 => match short_kind(rest, depth.checked_sub(1)?, budget)? {
            Kind::Utf8 => Kind::FixedUtf8(rest.u16()?.into()),
            item => Kind::FixedArray(Box::new(item), rest.u16()?.into()),
        },
        23 => Kind::Utf8,
        26 => Kind::ByteBoolean,
        code => simple_kind(code)?,
    })
}
