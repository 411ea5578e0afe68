//! A limit on what a file can make memsampler allocate and do. A profile refers to its strings and locations by number,
//! so a small one can stand for terabytes.

use crate::error::Error;

const MAX_BYTES: usize = 1 << 30;

pub(crate) struct Budget(usize);

impl Budget {
    pub(crate) fn new() -> Self {
        Self(MAX_BYTES)
    }

    pub(crate) fn spend(&mut self, bytes: usize) -> Result<(), Error> {
        self.0 = self.0.checked_sub(bytes).ok_or(Error::TooLarge("its contents take more than 1 GiB"))?;
        Ok(())
    }
}

/// The string table, from which every copy is paid for.
pub(crate) struct Strings<'a> {
    pub(crate) table: &'a [String],
    pub(crate) budget: Budget,
}

impl Strings<'_> {
    pub(crate) fn copy(&mut self, index: i64) -> Result<String, Error> {
        let text = usize::try_from(index).ok().and_then(|index| self.table.get(index));
        let text = text.ok_or_else(|| Error::Damaged(format!("it has no string {index}")))?;
        self.budget.spend(size_of::<String>() + text.len())?;
        Ok(text.clone())
    }
}
