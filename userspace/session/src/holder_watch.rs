//! Catches the code that adds to a growing container.
//!
//! A runtime's objects come from its own pools, and a pool grows for whoever finds it empty. So no allocator's stack says
//! who leaks them. But a look finds where containers count their entries, and a watchpoint on a count that rises takes the
//! stack of each addition.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use memsampler_capture::Watchpoint;
use memsampler_contents::Look;
use memsampler_facts::SECOND;
use memsampler_facts::contents::{Birth, Content, Counter};
use memsampler_process::{Process, TargetMemory};

/// After a look, its counters are read at once, and then at pauses that double, this many times in all.
const READINGS: u32 = 6;
/// A container must gain this many bytes since the look to be worth a watch.
const NOTABLE_GAIN: u64 = 16 << 10;
const LONGEST_WATCH: u64 = 30 * SECOND;
/// A watch ends with this many writes, and a container is not watched again after this many additions.
const WRITES_PER_WATCH: u32 = Watchpoint::WRITES_PER_PROCESSOR;
const ENOUGH_ADDITIONS: u64 = 200;
/// A write that adds more than this follows others that were not seen, and so may itself be a removal.
const LARGEST_STEP: u32 = 1024;
const MAX_HOLDERS: usize = 32;
const MAX_STACKS: usize = 32;

/// One write to a counter.
pub(crate) struct CounterWrite {
    pub(crate) address: u64,
    pub(crate) value: u32,
    pub(crate) stack: u32,
}

/// A container that has been watched.
struct Holder {
    entries: Content,
    /// By stack.
    additions: BTreeMap<u32, u64>,
    removals: u64,
    watch: Option<Watch>,
}

struct Watch {
    address: u64,
    value: u32,
    writes: u32,
    until: u64,
    _watchpoint: Option<Watchpoint>,
}

/// The watches of one process. Times count from the start of its recording.
#[derive(Default)]
pub(crate) struct HolderWatch {
    /// Those of the latest look that have not been watched since.
    counters: Vec<Counter>,
    readings: u32,
    next_reading: u64,
    holders: Vec<Holder>,
}

/// A collector may have moved the container, and other data then has the counter's place.
fn can_follow(value: u32, earlier: u32) -> bool {
    (earlier / 2..=earlier.saturating_mul(16).saturating_add(LARGEST_STEP)).contains(&value)
}

fn has_same_root(one: &Content, other: &Content) -> bool {
    (one.root, one.holder.first()) == (other.root, other.holder.first())
}

impl HolderWatch {
    /// Adds what was seen so far to the rows of `look`, and takes its counters.
    pub(crate) fn add_look(&mut self, look: &mut Look) {
        self.counters = std::mem::take(&mut look.counters);
        self.readings = 0;
        self.next_reading = 0;
        let rows = &mut look.contents.rows;
        for Holder { entries, additions, removals, .. } in &self.holders {
            // Paths differ a little between looks. The rows come largest first.
            let is_alike = |row: &Content| has_same_root(row, entries) && row.type_name == entries.type_name;
            let same = rows.iter().position(|row| is_alike(row) && row.holder == entries.holder);
            if let Some(index) = same.or_else(|| rows.iter().position(is_alike)) {
                let births = additions.iter().map(|(&stack, &samples)| Birth { stack, samples, ..Birth::default() });
                rows[index].additions.extend(births);
                rows[index].removals += removals;
            }
        }
    }

    pub(crate) fn add_write(&mut self, write: &CounterWrite) {
        for holder in &mut self.holders {
            let Some(watch) = holder.watch.as_mut().filter(|watch| watch.address == write.address) else { continue };
            let earlier = std::mem::replace(&mut watch.value, write.value);
            watch.writes += 1;
            if watch.writes >= WRITES_PER_WATCH || !can_follow(write.value, earlier) {
                holder.watch = None;
            }
            let has_room = holder.additions.len() < MAX_STACKS || holder.additions.contains_key(&write.stack);
            match write.value.checked_sub(earlier) {
                None => holder.removals += 1,
                Some(1..=LARGEST_STEP) if has_room => *holder.additions.entry(write.stack).or_default() += 1,
                Some(_) => {}
            }
        }
    }

    /// Ends the watches that are over, and starts others with `watch`.
    pub(crate) fn poll(&mut self, time: u64, process: &Process, watch: impl Fn(u64) -> Option<Watchpoint>) {
        for holder in &mut self.holders {
            holder.watch.take_if(|watch| time >= watch.until);
        }
        if self.counters.is_empty() || time < self.next_reading {
            return;
        }
        self.next_reading = time + (SECOND << self.readings);
        self.readings += 1;
        let risen = process.memory().map(|memory| self.risen(&memory)).unwrap_or_default();
        for (counter, value) in risen {
            if self.wants(&counter) {
                let Some(watchpoint) = watch(counter.address) else { break };
                let until = time + LONGEST_WATCH;
                self.begin(
                    &counter,
                    Watch { address: counter.address, value, writes: 0, until, _watchpoint: Some(watchpoint) },
                );
            }
        }
        if self.readings >= READINGS {
            self.counters = Vec::new();
        }
    }

    /// The counters that have risen, with their values now. Those whose containers have gained most come first. A count
    /// comes before the capacity beside it, which rises in leaps.
    fn risen(&self, memory: &dyn TargetMemory) -> Vec<(Counter, u32)> {
        let gain = |counter: &Counter, value: u32| {
            let per_entry = counter.held_bytes / u64::from(counter.value.max(1));
            per_entry.saturating_mul(value.saturating_sub(counter.value).into())
        };
        let values = self.counters.iter().filter_map(|counter| Some((counter, memory.u32_at(counter.address)?)));
        let mut risen: Vec<(&Counter, u32)> = values
            .filter(|&(counter, value)| can_follow(value, counter.value) && gain(counter, value) >= NOTABLE_GAIN)
            .collect();
        let all = risen.clone();
        risen.retain(|&(counter, value)| {
            !all.iter().any(|&(other, less)| other.entries == counter.entries && less < value)
        });
        risen.sort_by_key(|&(counter, value)| Reverse(gain(counter, value)));
        risen.into_iter().map(|(counter, value)| (counter.clone(), value)).collect()
    }

    /// One watch at a time is enough for all that one root holds.
    fn wants(&self, counter: &Counter) -> bool {
        let mut others = self.holders.iter().filter(|holder| has_same_root(&holder.entries, &counter.entries));
        let is_settled = |holder: &Holder| {
            holder.entries == counter.entries && holder.additions.values().sum::<u64>() >= ENOUGH_ADDITIONS
        };
        self.holders.len() < MAX_HOLDERS && !others.any(|holder| holder.watch.is_some() || is_settled(holder))
    }

    fn begin(&mut self, counter: &Counter, watch: Watch) {
        self.counters.retain(|other| other.entries != counter.entries);
        match self.holders.iter_mut().find(|holder| holder.entries == counter.entries) {
            Some(holder) => holder.watch = Some(watch),
            None => {
                let entries = counter.entries.clone();
                self.holders.push(Holder { entries, additions: BTreeMap::new(), removals: 0, watch: Some(watch) });
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use memsampler_process::FakeMemory;

    use super::*;

    fn entries(root: &str) -> Content {
        Content { holder: vec![root.into(), "Order".into()], type_name: "Order".into(), ..Content::default() }
    }

    fn counter(address: u64, value: u32, root: &str) -> Counter {
        Counter { address, value, held_bytes: 1000 * u64::from(value), entries: entries(root) }
    }

    /// The additions by stack, and the removals, after these writes of a value by a stack.
    fn after(writes: &[(u32, u32)]) -> (Vec<(u32, u64)>, u64) {
        let mut watch = HolderWatch::default();
        watch.begin(
            &counter(8, 100, "orders"),
            Watch { address: 8, value: 100, writes: 0, until: 1, _watchpoint: None },
        );
        writes.iter().for_each(|&(value, stack)| watch.add_write(&CounterWrite { address: 8, value, stack }));
        let mut look = Look::default();
        look.contents.rows = vec![entries("others"), entries("orders")];
        watch.add_look(&mut look);
        let row = &look.contents.rows[1];
        assert!(look.contents.rows[0].additions.is_empty());
        (row.additions.iter().map(|birth| (birth.stack, birth.samples)).collect(), row.removals)
    }

    #[test]
    fn only_a_write_that_raises_the_count_is_an_addition() {
        assert_eq!(after(&[(101, 1), (102, 2), (101, 3), (101, 4), (102, 1)]), (vec![(1, 2), (2, 1)], 1));
    }

    #[test]
    fn the_watch_ends_where_other_data_has_taken_the_counters_place() {
        assert_eq!(after(&[(101, 1), (0x7f00_1234, 2), (0x7f00_1235, 2)]), (vec![(1, 1)], 0));
    }

    #[test]
    fn the_count_that_rose_most_is_watched_and_not_the_capacity_beside_it() {
        let counters = [(0, 100, "slow"), (4, 100, "fast"), (8, 110, "fast"), (12, 100, "still"), (16, 100, "moved")];
        let counters = counters.map(|(address, value, root)| counter(address, value, root)).into();
        let mut memory = FakeMemory::default();
        memory.write(0, [120u32, 200, 256, 100, 0x7f00_1234].map(u32::to_ne_bytes).as_flattened());
        let risen = HolderWatch { counters, ..HolderWatch::default() }.risen(&memory);
        assert_eq!(
            Vec::from_iter(risen.iter().map(|(counter, value)| (counter.address, *value))),
            [(4, 200), (0, 120)]
        );
    }
}
