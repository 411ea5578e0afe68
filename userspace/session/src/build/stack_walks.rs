//! The stacks that a probe copied as the runtime began to take its own, which wait here for their events.
//!
//! The runtime takes an event's stack and then its time. So an event's copy is the last one of its thread before that time,
//! provided that the probes were on all the while.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use memsampler_unwind::RawStack;

/// The most frames that are kept, which take 16 MiB. Each copy counts for a few more than it has.
const MAX_FRAMES: usize = 1 << 20;
const FRAMES_FOR_ENTRY: usize = 8;
const MAX_PERIODS: usize = 256;

/// A thread, as the process numbers it, and a time.
type Key = (u32, u64);

#[derive(Default)]
pub(crate) struct StackWalks {
    /// A copy that was lost or has been taken leaves an empty entry, which hides the older ones.
    copies: BTreeMap<Key, Option<Arc<RawStack>>>,
    oldest_first: VecDeque<Key>,
    frames: usize,
    /// The latest periods in which the probes were on, in order.
    periods: VecDeque<Range<u64>>,
}

fn frame_count(stack: Option<&Arc<RawStack>>) -> usize {
    stack.map_or(0, |stack| stack.frames.len())
}

impl StackWalks {
    /// Takes note of whether every walk is seen from `time` on.
    pub(crate) fn set_seen(&mut self, time: u64, are_seen: bool) {
        if let Some(last) = self.periods.back_mut() {
            last.end = last.end.min(time);
        }
        self.periods.extend(are_seen.then_some(time..u64::MAX));
        if self.periods.len() > MAX_PERIODS {
            self.periods.pop_front();
        }
    }

    pub(crate) fn add(&mut self, thread: u32, time: u64, stack: Option<Arc<RawStack>>) {
        self.frames += FRAMES_FOR_ENTRY + frame_count(stack.as_ref());
        let replaced = self.copies.insert((thread, time), stack).flatten();
        self.frames -= frame_count(replaced.as_ref());
        self.oldest_first.push_back((thread, time));
        while self.frames > MAX_FRAMES
            && let Some(oldest) = self.oldest_first.pop_front()
        {
            let dropped = self.copies.remove(&oldest).flatten();
            self.frames -= FRAMES_FOR_ENTRY + frame_count(dropped.as_ref());
        }
    }

    /// The copy for the event that `thread` raised at `time`.
    pub(crate) fn take(&mut self, thread: u32, time: u64) -> Option<Arc<RawStack>> {
        let period = self.periods.iter().rfind(|period| period.start <= time).filter(|period| time < period.end)?;
        let (_, copy) = self.copies.range_mut((thread, period.start)..=(thread, time)).next_back()?;
        self.frames -= frame_count(copy.as_ref());
        copy.take()
    }
}

#[cfg(test)]
mod tests {
    use memsampler_unwind::RawFrame;

    use super::*;

    fn stack(frames: usize) -> Option<Arc<RawStack>> {
        Some(Arc::new(RawStack { frames: vec![RawFrame { address: 1, image: None }; frames], whole: true }))
    }

    fn seen_from_10() -> StackWalks {
        let mut walks = StackWalks::default();
        walks.set_seen(10, true);
        walks
    }

    #[test]
    fn an_event_gets_the_last_copy_of_its_own_thread_and_no_other_event_does() {
        let mut walks = seen_from_10();
        walks.add(1, 20, stack(1));
        walks.add(1, 30, stack(2));
        walks.add(2, 31, stack(3));
        walks.add(1, 40, stack(4));
        assert_eq!(walks.take(1, 45), stack(4));
        assert_eq!(walks.take(1, 35), stack(2));
        assert_eq!(walks.take(1, 36), None);
        assert_eq!(walks.take(3, 35), None);
    }

    #[test]
    fn an_older_copy_does_not_stand_in_for_one_that_was_missed() {
        let mut walks = seen_from_10();
        walks.add(1, 20, stack(1));
        walks.add(1, 30, None);
        walks.add(2, 30, stack(2));
        walks.set_seen(40, false);
        walks.set_seen(50, true);
        assert_eq!([walks.take(1, 35), walks.take(2, 45), walks.take(2, 55)], [None, None, None]);
        assert_eq!(walks.take(2, 35), stack(2));
    }

    #[test]
    fn the_oldest_copies_make_room() {
        let mut walks = seen_from_10();
        [20, 30, 40].into_iter().for_each(|time| walks.add(1, time, stack(MAX_FRAMES / 3)));
        assert_eq!([25, 35, 45].map(|time| walks.take(1, time).is_some()), [false, true, true]);
        assert_eq!(walks.frames, 2 * FRAMES_FOR_ENTRY);
    }
}
