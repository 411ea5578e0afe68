//! Sequence points: where in a method's IL each statement begins.

use crate::pdb::bytes::Bytes;

/// The start of a statement, which lasts until the next point.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Point {
    /// Its offset in the method's IL.
    pub offset: u32,
    /// Its first line, or 0 for code that the compiler added.
    pub line: u32,
    pub(crate) document: u32,
}

/// Appends one method's points.
pub(crate) fn decode(blob: &[u8], mut document: u32, points: &mut Vec<Point>) -> Option<()> {
    if blob.is_empty() {
        return Some(());
    }
    let mut blob = Bytes(blob);
    let _local_signature = blob.unsigned()?;
    if document == 0 {
        document = blob.unsigned()?;
    }
    let mut last_offset = None::<u32>;
    let mut last_line = None::<u32>;
    while !blob.0.is_empty() {
        let step = blob.unsigned()?;
        if step == 0 && last_offset.is_some() {
            document = blob.unsigned()?;
            continue;
        }
        let offset = *last_offset.insert(last_offset.unwrap_or(0).checked_add(step)?);
        let is_hidden = (blob.unsigned()?, blob.unsigned()?) == (0, 0);
        let mut line = 0;
        if !is_hidden {
            line = match last_line {
                None => blob.unsigned()?,
                Some(last) => last.checked_add_signed(blob.signed()?)?,
            };
            let _column = blob.unsigned()?;
            last_line = Some(line);
        }
        points.push(Point { offset, line, document });
    }
    Some(())
}
