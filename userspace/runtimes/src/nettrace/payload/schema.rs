//! The description of an event's fields. The second form, which a tag carries, adds arrays.

use crate::cursor::Cursor;

const SECOND_FORM_TAG: u8 = 2;
const MAX_DEPTH: u32 = 8;
const MAX_FIELDS: u32 = 1024;

#[derive(Debug, Clone)]
pub(super) struct Field {
    pub name: String,
    pub kind: Kind,
}

/// Numbers have their size in bytes.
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
}

pub(super) fn parse(schema: &[u8]) -> Option<Vec<Field>> {
    let mut first = Parser { rest: Cursor::new(schema), is_second_form: false, room: MAX_FIELDS };
    let (fields, mut tags) = (first.fields(MAX_DEPTH)?, first.rest);
    while let Some((size, tag)) = tags.u32().zip(tags.u8()) {
        if tag == SECOND_FORM_TAG {
            return Parser { rest: tags, is_second_form: true, room: MAX_FIELDS }.fields(MAX_DEPTH);
        }
        tags.skip(size as usize)?;
    }
    Some(fields)
}

struct Parser<'a> {
    rest: Cursor<'a>,
    is_second_form: bool,
    room: u32,
}

impl Parser<'_> {
    fn fields(&mut self, depth: u32) -> Option<Vec<Field>> {
        let count = self.rest.u32()?;
        self.room = self.room.checked_sub(count)?;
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
        Some(Field { name: crate::printable(name), kind })
    }

    /// The codes are `System.TypeCode`'s, with two more.
    fn kind(&mut self, depth: u32) -> Option<Kind> {
        Some(match self.rest.u32()? {
            1 => Kind::Object(self.fields(depth.checked_sub(1)?)?),
            3 => Kind::Boolean,
            4 => Kind::Char,
            code @ (5 | 7 | 9 | 11) => Kind::Signed(1 << ((code - 5) / 2)),
            code @ (6 | 8 | 10 | 12) => Kind::Unsigned(1 << ((code - 6) / 2)),
            13 => Kind::Float,
            14 => Kind::Double,
            15 => Kind::Decimal,
            16 => Kind::Time,
            17 => Kind::Guid,
            18 => Kind::String,
            19 => Kind::Array(Box::new(self.kind(depth.checked_sub(1)?)?)),
            _ => return None,
        })
    }
}
