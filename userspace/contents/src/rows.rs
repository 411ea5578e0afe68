//! Sums the nodes by path, and keeps the rows few.

use std::cmp::Reverse;

use memsampler_facts::Fingerprint;
use memsampler_facts::contents::{Birth, Content, ELIDED, Root, Sample};
use memsampler_facts::ledger::Owner;
use memsampler_heapgraph::{Kind, Node, Nodes, Path, Step, Tally};
use memsampler_process::TargetView;
use rustc_hash::FxHashMap;

use crate::names::{ABANDONED, Labels, Types};
use crate::ranges;

/// Each level of detail keeps this many rows, and passes the rest on to the next.
const ROWS_PER_LEVEL: usize = 1000;
const MAX_BIRTHS: usize = 8;
/// Of a longer stretch of steps that are not the application's, only the two ends are kept.
const MAX_LIBRARY_STEPS: usize = 7;
const KEPT_AT_EACH_END: usize = 3;
/// Of a block this large only the resident part counts, since the rest takes no memory.
const LARGE_BLOCK: u64 = 128 << 10;
const OTHER_TYPES: &str = "[other types]";

/// What the nodes of a row have in common.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct Key {
    kind: Kind,
    type_number: Option<u32>,
    root: Root,
    steps: Vec<Step>,
    managed_holder: Option<u32>,
    is_abandoned: bool,
}

#[derive(Default)]
struct Sum {
    tally: Tally,
    births: Vec<Birth>,
}

pub(crate) struct Rows<'a> {
    types: &'a Types,
    labels: &'a Labels,
    sums: FxHashMap<Key, Sum>,
    /// The bytes of the blocks that were listed but not read.
    pub unread: u64,
}

impl<'a> Rows<'a> {
    pub fn new(types: &'a Types, labels: &'a Labels) -> Self {
        Self { types, labels, sums: FxHashMap::default(), unread: 0 }
    }

    /// Every node must have a path.
    pub fn add_graph<'s>(
        &mut self,
        target: &TargetView<'_>,
        nodes: &Nodes,
        (paths, path_of): &(Vec<Path>, Vec<u32>),
        samples: impl Iterator<Item = &'s Sample>,
    ) {
        let mut sums: FxHashMap<(u32, Kind), Sum> = FxHashMap::default();
        for node in nodes.iter() {
            let sum = sums.entry((path_of[node.number as usize], node.shape.kind)).or_default();
            sum.tally = sum.tally.plus(Tally { objects: 1, bytes: counted_bytes(target, &node) });
        }
        for sample in samples {
            if let Some(node) = nodes.find(sample.address).filter(|node| is_same_block(target, sample, node)) {
                let sum = sums.entry((path_of[node.number as usize], node.shape.kind)).or_default();
                let is_doubtful = sample.candidate.is_some_and(|candidate| candidate.is_doubtful);
                sum.births.push(Birth { stack: sample.stack, bytes: sample.bytes, samples: 1, is_doubtful });
            }
        }
        for ((path, kind), sum) in sums {
            self.add(self.key_of(kind, &steps_of(paths, path)), sum);
        }
    }

    /// The row that nodes of this kind on this path have, without its figures.
    pub fn describe(&self, paths: &[Path], (path, kind): (u32, Kind)) -> Content {
        self.content(&self.key_of(kind, &steps_of(paths, path)), &Sum::default())
    }

    /// Adds nodes that are not in the graph.
    pub fn add_untraced(&mut self, root: Step, type_number: u32, kind: Kind, tally: Tally) {
        self.add(self.key_of(kind, &[root, Step::Type(type_number)]), Sum { tally, births: Vec::new() });
    }

    fn add(&mut self, key: Key, sum: Sum) {
        if key.type_number == Some(Types::UNREAD) {
            self.unread += sum.tally.bytes;
            return;
        }
        let total = self.sums.entry(key).or_default();
        total.tally = total.tally.plus(sum.tally);
        total.births.extend(sum.births);
    }

    fn key_of(&self, kind: Kind, steps: &[Step]) -> Key {
        let mut types =
            steps.iter().rev().filter_map(|&step| if let Step::Type(number) = step { Some(number) } else { None });
        let own_type = types.next();
        let managed_holder =
            types.find(|&number| self.types.roles[number as usize].is_managed).filter(|_| kind == Kind::Block);
        let type_number = managed_holder.filter(|_| own_type == Some(Types::FOREIGN_BLOCKS)).or(own_type);
        let root = steps.first().map_or(Root::Unknown, |&first| self.labels.of_step(first).0);
        let is_abandoned =
            kind == Kind::Block && steps.first().is_some_and(|&first| self.labels.of_step(first).1 == ABANDONED);
        let is_held = !matches!(root, Root::Garbage | Root::Lost);
        let steps = if is_held { self.shortened(steps, MAX_LIBRARY_STEPS, KEPT_AT_EACH_END) } else { Vec::new() };
        Key { kind, type_number, root, steps, managed_holder, is_abandoned }
    }

    /// Elides the middle of each stretch of more than `longest` steps that are not the application's.
    fn shortened(&self, steps: &[Step], longest: usize, ends: usize) -> Vec<Step> {
        let is_kept = |step: &Step| match *step {
            Step::Type(number) => self.types.roles[number as usize].is_own,
            Step::Elided | Step::Dependent => false,
            _ => true,
        };
        let Some((&last, before)) = steps.split_last() else { return Vec::new() };
        let mut kept = Vec::new();
        for run in before.chunk_by(|one, next| is_kept(one) == is_kept(next)) {
            if is_kept(&run[0]) || run.len() <= longest {
                kept.extend_from_slice(run);
            } else {
                kept.extend([&run[..ends], &[Step::Elided], &run[run.len() - ends..]].concat());
            }
        }
        kept.dedup_by(|next, one| *next == Step::Elided && *one == Step::Elided);
        kept.push(last);
        kept
    }

    /// The same nodes with less detail: first only the application's steps, then only the root, then only the type.
    fn coarser(&self, level: usize, key: Key) -> Key {
        let steps = match (level, key.steps.as_slice()) {
            (0, steps) => self.shortened(steps, 0, 0),
            (1, &[first, _, .., last]) => vec![first, Step::Elided, last],
            (1, steps) => steps.to_vec(),
            (2, &[.., last]) => vec![Step::Elided, last],
            (2, []) => Vec::new(),
            (_, steps) => {
                let steps = if steps.is_empty() { Vec::new() } else { vec![Step::Elided] };
                return Key { type_number: None, steps, managed_holder: None, ..key };
            }
        };
        Key { steps, ..key }
    }

    /// Largest first.
    pub fn finish(mut self) -> Vec<Content> {
        let mut kept = Vec::new();
        for level in 0..4 {
            let mut rows: Vec<_> = self.sums.drain().collect();
            rows.sort_unstable_by(|(key, one), (other_key, other)| {
                (other.tally.bytes, key).cmp(&(one.tally.bytes, other_key))
            });
            for (key, sum) in rows.split_off(ROWS_PER_LEVEL.min(rows.len())) {
                self.add(self.coarser(level, key), sum);
            }
            kept.extend(rows);
        }
        kept.into_iter().for_each(|(key, sum)| self.add(key, sum));
        let mut rows: Vec<Content> = self.sums.iter().map(|(key, sum)| self.content(key, sum)).collect();
        rows.sort_by(|one, other| {
            (other.bytes, &one.type_name, &one.holder).cmp(&(one.bytes, &other.type_name, &other.holder))
        });
        rows
    }

    fn content(&self, key: &Key, sum: &Sum) -> Content {
        let type_name = |number: u32| self.types.names[number as usize].clone();
        let step_name = |&step: &Step| match step {
            Step::Type(number) => Some(type_name(number)),
            Step::Elided => Some(ELIDED.to_owned()),
            Step::Dependent => None,
            root => Some(self.labels.of_step(root).1.to_owned()),
        };
        Content {
            owner: if key.kind == Kind::Object { Owner::GcHeap } else { Owner::MallocInUse }.into(),
            type_name: key.type_number.map_or_else(|| OTHER_TYPES.to_owned(), type_name),
            bytes: sum.tally.bytes,
            blocks: sum.tally.objects,
            root: key.root.into(),
            holder: key.steps.iter().filter_map(step_name).collect(),
            is_managed: key.kind != Kind::Block,
            births: largest_births(&sum.births),
            is_abandoned: key.is_abandoned,
            managed_holder: key.managed_holder.map(type_name).unwrap_or_default(),
            ..Content::default()
        }
    }
}

fn steps_of(paths: &[Path], path: u32) -> Vec<Step> {
    let at = |number: u32| paths.get(number.checked_sub(1)? as usize);
    let mut steps: Vec<Step> = std::iter::successors(at(path), |path| at(path.parent)).map(|path| path.step).collect();
    steps.reverse();
    steps
}

#[inline]
fn counted_bytes(target: &TargetView<'_>, node: &Node) -> u64 {
    let is_large = node.shape.kind != Kind::Object && node.shape.size >= LARGE_BLOCK;
    if is_large && target.mapping_at(node.address).is_some_and(|mapping| mapping.usage.swap == 0) {
        return ranges::bytes_within(target.resident, node.range());
    }
    node.shape.size
}

/// Whether `node` is the block that was sampled, and not a later one at its address.
fn is_same_block(target: &TargetView<'_>, sample: &Sample, node: &Node) -> bool {
    let Some(candidate) = sample.candidate else { return true };
    let room = node.range().end - sample.address;
    // An allocator rounds a small block up to its next size, and a large one to whole pages.
    let fits = room >= candidate.size && node.shape.size <= candidate.size.saturating_mul(2).saturating_add(64);
    let is_unchanged = |first: Fingerprint| first.matches(target.memory.fingerprint(sample.address), candidate.size);
    fits && candidate.fingerprint.is_none_or(is_unchanged)
}

/// Sums the births of each stack.
pub(crate) fn largest_births(births: &[Birth]) -> Vec<Birth> {
    let mut by_stack: FxHashMap<u32, Birth> = FxHashMap::default();
    for birth in births {
        let sum = by_stack.entry(birth.stack).or_insert(Birth { bytes: 0, samples: 0, ..*birth });
        sum.bytes = sum.bytes.saturating_add(birth.bytes);
        sum.samples += birth.samples;
        sum.is_doubtful &= birth.is_doubtful;
    }
    let mut sums: Vec<Birth> = by_stack.into_values().collect();
    sums.sort_unstable_by_key(|birth| (birth.is_doubtful, Reverse(birth.bytes), birth.stack));
    sums.truncate(MAX_BIRTHS);
    sums
}
