//! A limit on what a file can make memsampler allocate and do. A profile refers to its strings and locations by number,
//! so a small one can stand for terabytes.

use crate::error::Error;

const MAX_BYTES: usize = 1 << 30;

pub(crate) struct SizeLimit(usize);

impl SizeLimit {
    pub(crate) fn new() -> Self {
        Self(MAX_BYTES)
    }

    pub(crate) fn reserve(&mut self, bytes: usize) -> Result<(), Error> {
        self.0 = self.0.checked_sub(bytes).ok_or(Error::TooLarge("its contents take more than 1 GiB"))?;
        Ok(())
    }
}

/// A profile's string table, which counts every copy of a string against the size limit.
pub(crate) struct StringTable<'a> {
    pub(crate) table: &'a [String],
    pub(crate) size_limit: SizeLimit,
}

impl StringTable<'_> {
    pub(crate) fn copy(&mut self, index: i64) -> Result<String, Error> {
        let text = usize::try_from(index).ok().and_then(|index| self.table.get(index));
        let text = text.ok_or_else(|| Error::Damaged(format!("it has no string {index}")))?;
        self.size_limit.reserve(size_of::<String>() + text.len())?;
        Ok(text.clone())
    }
}
