//! The threads that the events of version 6 refer to by index.

use rustc_hash::FxHashMap;

use crate::api::cursor::Cursor;
use crate::api::trace::ErrorKind;

/// Far more than a machine runs at once.
const MAX_THREADS: usize = 1 << 20;

#[derive(Clone, Copy)]
pub(super) struct Thread {
    /// Absent in a trace of one process.
    pub pid: Option<u32>,
    pub id: u64,
}

#[derive(Default)]
pub(super) struct ThreadTable(FxHashMap<u64, Thread>);

impl ThreadTable {
    pub fn get(&self, index: u64) -> Option<Thread> {
        self.0.get(&index).copied()
    }

    pub fn remove(&mut self, index: u64) {
        self.0.remove(&index);
    }

    pub fn add_block(&mut self, block: &[u8]) -> Result<(), ErrorKind> {
        let mut rows = Cursor::new(block);
        while !rows.rest().is_empty() {
            let (index, thread) = rows.sized().and_then(parse_row).ok_or(ErrorKind::Damaged("thread block"))?;
            self.0.insert(index, thread);
            if self.0.len() > MAX_THREADS {
                return Err(ErrorKind::Oversized("thread table"));
            }
        }
        Ok(())
    }
}

fn parse_row(mut row: Cursor) -> Option<(u64, Thread)> {
    const NAME: u8 = 1;
    const PROCESS_ID: u8 = 2;
    const THREAD_ID: u8 = 3;
    const KEY_AND_VALUE: u8 = 4;
    let index = row.varint()?;
    let mut thread = Thread { pid: None, id: index };
    while let Some(kind) = row.u8() {
        match kind {
            PROCESS_ID => thread.pid = Some(row.varint()? as u32),
            THREAD_ID => thread.id = row.varint()?,
            NAME => _ = row.utf8()?,
            KEY_AND_VALUE => _ = row.utf8().and(row.utf8())?,
            // An unknown kind has an unknown size, so nothing after it can be read.
            _ => break,
        }
    }
    Some((index, thread))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dotnet::nettrace::writer::varint;

    #[test]
    fn threads_past_the_limit_are_refused() {
        let row = |index| [vec![varint(index).len() as u8, 0], varint(index)].concat();
        let mut table = ThreadTable::default();
        table.add_block(&(0..MAX_THREADS as u64).flat_map(row).collect::<Vec<u8>>()).unwrap();
        assert!(matches!(table.add_block(&row(u64::MAX)), Err(ErrorKind::Oversized(_))));
    }
}
