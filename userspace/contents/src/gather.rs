//! Has every runtime and allocator report what is in its heap.

use memsampler_allocators::heaps::HeapReader;
use memsampler_facts::AddrRange;
use memsampler_facts::ledger::Owner;
use memsampler_heapgraph::sink::Walk;
use memsampler_heapgraph::{Kind, Nodes, Shape, Tally};
use memsampler_process::TargetView;
use memsampler_runtimes::regions::{Measurement, RuntimeHeaps};

use crate::collector::{ADDRESS_LIMIT, Collector, Reported};
use crate::layout::{Listed, MallocLayout};
use crate::names::Types;
use crate::ranges;
use crate::request::{Pace, Request};
use crate::window::Window;

const LEAST_LISTED: u64 = 1000;
const MAX_WALKS: usize = 3;
/// Of the blocks that do not fit in the graph, one is read for about this many bytes.
const SAMPLING_INTERVAL: u64 = 64 << 10;

/// All heaps of a target.
pub(crate) struct Gathered {
    pub nodes: Nodes,
    pub reported: Reported,
    /// The walks of all runtimes, as one.
    pub walk: Walk,
    pub malloc: MallocLayout,
    /// The runtimes' heaps and the tables of their collectors.
    pub gc_ranges: Vec<AddrRange>,
    /// A sample of the blocks that did not fit in the graph, each with what it stands for.
    pub sampled_blocks: Vec<(AddrRange, Tally)>,
    pub has_blocks: bool,
    pub is_stopped: bool,
}

/// The address space of each allocator that is in use.
pub(crate) fn read_allocators(reader: &mut HeapReader, target: &TargetView<'_>) -> Vec<Vec<AddrRange>> {
    reader.read(target).into_iter().map(|heap| heap.ranges).collect()
}

pub(crate) fn gather(target: &TargetView<'_>, request: &Request<'_>, reader: &mut HeapReader, limit: u64) -> Gathered {
    let mut runtimes = RuntimeHeaps::default();
    let mut measurements = runtimes.measure(target);
    let mut collector = Collector::new(request, limit);
    let mut walk = walk_all(target, &mut runtimes, &mut collector);
    for _ in 1..MAX_WALKS {
        if !walk.is_torn || collector.is_stopped || target.running.is_none() {
            break;
        }
        collector = collector.restart(limit);
        measurements = runtimes.measure(target);
        walk = walk_all(target, &mut runtimes, &mut collector);
    }
    walk.notes.extend(measurements.iter().filter_map(|measurement| measurement.unread.clone()));

    let heaps = read_allocators(reader, target);
    let mut listed = Listed::default();
    let mut sampler = BlockSampler::default();
    let mut window = Window::new(target);
    let mut pace = Pace::new(request);
    let mut listed_count = 0;
    let listings = reader.blocks(target, &mut |block| {
        if block.is_empty() || block.end > ADDRESS_LIMIT {
            return true;
        }
        let size = block.end - block.start;
        listed.add(&block);
        if collector.graph.add(block.start, Shape { type_number: Types::UNREAD, size, kind: Kind::Block }, &[]) {
            for inspector in runtimes.present() {
                inspector.inspect_block(target, block.clone(), window.get(block.clone()), &mut collector);
            }
        } else {
            sampler.add(block);
        }
        // Even a look that is stopped at once has some blocks to show.
        listed_count += 1;
        !pace.advance(size) || listed_count < LEAST_LISTED
    });
    Gathered {
        is_stopped: collector.is_stopped || pace.is_stopped,
        nodes: collector.graph.finish(),
        reported: collector.reported,
        walk,
        malloc: MallocLayout::new(target, &heaps, &listings, &listed),
        gc_ranges: gc_ranges(&measurements),
        sampled_blocks: sampler.samples,
        has_blocks: listed_count > 0,
    }
}

fn walk_all(target: &TargetView<'_>, runtimes: &mut RuntimeHeaps, collector: &mut Collector<'_>) -> Walk {
    let mut all = Walk { knows_garbage: true, ..Walk::default() };
    for inspector in runtimes.present() {
        let walk = inspector.walk(target, collector);
        all.unread = all.unread.saturating_add(walk.unread);
        all.is_torn |= walk.is_torn;
        all.knows_garbage &= walk.knows_garbage;
        all.notes.extend(walk.notes);
    }
    all
}

fn gc_ranges(measurements: &[Measurement]) -> Vec<AddrRange> {
    let regions = measurements.iter().flat_map(|measurement| &measurement.regions);
    let of_gc = regions.filter(|region| matches!(region.owner, Owner::GcHeap | Owner::GcBookkeeping));
    ranges::merged(of_gc.flat_map(|region| region.ranges.iter().cloned()).collect())
}

/// Picks blocks in proportion to their sizes.
#[derive(Default)]
struct BlockSampler {
    samples: Vec<(AddrRange, Tally)>,
    bytes: u64,
    next: u64,
}

impl BlockSampler {
    fn add(&mut self, block: AddrRange) {
        let size = block.end - block.start;
        if size >= SAMPLING_INTERVAL {
            return self.samples.push((block, Tally { objects: 1, bytes: size }));
        }
        self.bytes += size;
        if self.bytes > self.next {
            // A fixed stride would fall in step with a heap that repeats itself.
            let count = self.samples.len() as u64;
            let jitter = (count.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) % SAMPLING_INTERVAL;
            self.next = (self.next / SAMPLING_INTERVAL + 1) * SAMPLING_INTERVAL + jitter;
            self.samples
                .push((block, Tally { objects: (SAMPLING_INTERVAL + size / 2) / size, bytes: SAMPLING_INTERVAL }));
        }
    }
}
