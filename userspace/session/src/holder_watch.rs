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
const READINGS: u32 = 8;
const FIRST_PAUSE: u64 = SECOND / 2;
/// One rise may be the data that has taken the place of a young container.
const FEWEST_RISES: u32 = 2;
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

/// A counter that is read now and then.
#[derive(Clone)]
struct Candidate {
    counter: Counter,
    /// Its latest value, and at how many readings that was higher than at the one before.
    value: u32,
    rises: u32,
}

impl Candidate {
    /// The bytes that its container has gained since the look.
    fn gain(&self) -> u64 {
        let Counter { held_bytes, value, .. } = self.counter;
        (held_bytes / u64::from(value.max(1))).saturating_mul(self.value.saturating_sub(value).into())
    }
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
    candidates: Vec<Candidate>,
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
        let candidate = |counter: Counter| Candidate { value: counter.value, rises: 0, counter };
        self.candidates = look.counters.drain(..).map(candidate).collect();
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
        if self.candidates.is_empty() || time < self.next_reading {
            return;
        }
        self.next_reading = time + (FIRST_PAUSE << self.readings);
        self.readings += 1;
        let risen = process.memory().map(|memory| self.read(&memory)).unwrap_or_default();
        for Candidate { counter, value, .. } in risen {
            if self.wants(&counter) {
                let Some(watchpoint) = watch(counter.address) else { break };
                let until = time + LONGEST_WATCH;
                let _watchpoint = Some(watchpoint);
                self.begin(&counter, Watch { address: counter.address, value, writes: 0, until, _watchpoint });
            }
        }
        if self.readings >= READINGS {
            self.candidates = Vec::new();
        }
    }

    /// Reads the counters, and gives those that keep rising. Single containers come first, and then those that gained most.
    fn read(&mut self, memory: &dyn TargetMemory) -> Vec<Candidate> {
        self.candidates.retain_mut(|candidate| {
            let value = memory.u32_at(candidate.counter.address).unwrap_or(0);
            let earlier = std::mem::replace(&mut candidate.value, value);
            candidate.rises += u32::from(value > earlier);
            value >= candidate.counter.value && can_follow(value, earlier)
        });
        let rising = || self.candidates.iter().filter(|one| one.rises >= FEWEST_RISES && one.gain() >= NOTABLE_GAIN);
        // A capacity rises too, and is larger than the count beside it.
        let is_count = |one: &&Candidate| {
            !rising().any(|other| other.counter.entries == one.counter.entries && other.value < one.value)
        };
        let mut risen: Vec<Candidate> = rising().filter(is_count).cloned().collect();
        risen.sort_by_key(|one| (!one.counter.is_single, Reverse(one.gain())));
        risen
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
        self.candidates.retain(|other| other.counter.entries != counter.entries);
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
        Counter { address, value, held_bytes: 1000 * u64::from(value), is_single: true, entries: entries(root) }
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
    fn the_count_that_keeps_rising_most_is_watched_and_not_the_capacity_beside_it() {
        let roots = ["slow", "fast", "fast", "once", "moved", "reused"];
        let mut look = Look::default();
        look.counters = (0..).step_by(4).zip(roots).map(|(address, root)| counter(address, 100, root)).collect();
        let mut watch = HolderWatch::default();
        watch.add_look(&mut look);
        let mut read = |values: [u32; 6]| {
            let mut memory = FakeMemory::default();
            memory.write(0, values.map(u32::to_ne_bytes).as_flattened());
            Vec::from_iter(watch.read(&memory).iter().map(|one| (one.counter.address, one.value)))
        };
        assert_eq!(read([110, 150, 200, 900, 0x7f00_1234, 70]), []);
        assert_eq!(read([120, 200, 256, 900, 0x7f00_1235, 900]), [(4, 200), (0, 120)]);
    }
}
