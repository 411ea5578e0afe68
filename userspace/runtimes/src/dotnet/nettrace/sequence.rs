//! Counts dropped events. Each thread numbers the events that it tries to write, from 1.

use std::collections::HashMap;

use crate::api::cursor::Cursor;

const MAX_THREADS: usize = 1 << 16;

#[derive(Default)]
pub(super) struct Sequences {
    last: HashMap<u64, u32>,
    /// Events come in runs from one thread, which then need no look-up.
    current: Option<(u64, u32)>,
    /// Once the table has overflowed, an unknown thread may be an old one.
    has_forgotten: bool,
    lost: u64,
}

impl Sequences {
    pub fn lost(&self) -> u64 {
        self.lost
    }

    pub fn add_event(&mut self, thread: u64, number: u32) {
        self.count_up_to(thread, number.wrapping_sub(1));
        self.current = Some((thread, number));
    }

    /// A sequence point gives a lower bound on each thread's number, which reveals drops after its last event.
    pub fn add_point(&mut self, block: &[u8]) -> Option<()> {
        let mut fields = Cursor::new(block);
        let _timestamp = fields.u64()?;
        for _ in 0..fields.u32()? {
            self.count_up_to(fields.u64()?, fields.u32()?);
        }
        Some(())
    }

    /// Forgets each thread's last number. Call this when thread indices may be reused for other threads.
    pub fn forget_threads(&mut self) {
        *self = Self { has_forgotten: true, lost: self.lost, ..Self::default() };
    }

    /// Notes that the thread's numbering has reached at least `number`, and counts the events in between as lost.
    pub fn count_up_to(&mut self, thread: u64, number: u32) {
        let last = self.switch_to(thread).unwrap_or(if self.has_forgotten { number } else { 0 });
        // Numbers wrap. A step back is a new thread with an old id.
        let missing = (number.wrapping_sub(last) as i32).max(0) as u32;
        self.lost = self.lost.saturating_add(missing.into());
        self.current = Some((thread, last.wrapping_add(missing)));
    }

    fn switch_to(&mut self, thread: u64) -> Option<u32> {
        if let Some((current, number)) = self.current {
            if current == thread {
                return Some(number);
            }
            if self.last.len() == MAX_THREADS {
                self.last.clear();
                self.has_forgotten = true;
            }
            self.last.insert(current, number);
        }
        self.last.get(&thread).copied()
    }
}
