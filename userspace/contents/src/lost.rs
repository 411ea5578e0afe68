//! Decides which of the blocks that no root leads to are lost. Every doubt counts against calling a block lost.

use std::hash::Hasher;
use std::time::Duration;

use memsampler_allocators::heaps::HeapReader;
use memsampler_census::resident_runs;
use memsampler_facts::AddrRange;
use memsampler_heapgraph::{AddressFilter, Bits, Kind, Node, Nodes, Search, Step};
use memsampler_process::{Process, TargetView};
use rustc_hash::{FxHashMap, FxHasher};

use crate::gather::read_allocators;
use crate::kernel;
use crate::layout::{Listed, MallocLayout, resident_outside};
use crate::possible_pointers::{for_each_possible_pointer, may_hold_pointers};
use crate::ranges;
use crate::request::{Pace, Request, Thread};
use crate::window::{Window, untagged};

/// A look that finds more than this share of the suspects in use is followed by another.
const SETTLED_SHARE: u64 = 100;
const MAX_LOOKS: usize = 4;
/// Lets a request that was being served come to its end.
const PAUSE: Duration = Duration::from_millis(100);
/// A pointer in an odd place or with a tag must lead to within this many bytes of a block's start.
const MAX_ODD_OFFSET: u64 = 16;
/// The registers that a function keeps for its caller.
const SAVED_REGISTERS: usize = if cfg!(target_arch = "aarch64") { 10 } else { 6 };
/// A few blocks must take this much to be worth the risk that their pointers are only disguised.
const SMALLEST_RARE_LOSS: u64 = 256 << 10;

/// Why no block can be called lost, as the end of a sentence.
pub(crate) type Doubt = &'static str;
const CUT_SHORT: Doubt = "the look was cut short";
const UNREADABLE: Doubt = "some memory could not be read";

/// The blocks that nothing has been found to point to.
pub(crate) struct Suspects<'a, 'graph> {
    pub nodes: &'graph Nodes,
    pub search: &'a mut Search<'graph>,
    /// The root of those that turn out not to be lost.
    pub unknown: Step,
    /// The root of those that a register holds.
    pub thread: Step,
    pub request: &'a Request<'a>,
}

impl Suspects<'_, '_> {
    /// Gives a path to each block that may be in use. The rest are lost, unless there is a doubt about them all.
    pub fn confirm(&mut self, target: &TargetView<'_>, reader: &mut HeapReader) -> Result<(), Doubt> {
        let Some(process) = target.running else {
            self.look_again(target, reader, &[])?;
            self.excuse_few(self.request.threads);
            return Ok(());
        };
        for _ in 0..MAX_LOOKS {
            let before = self.bytes();
            if before < self.request.smallest_loss.max(1) {
                self.excuse(self.iter().map(|node| node.number).collect());
                break;
            }
            let threads = self.look_at_process(process, reader)?;
            self.excuse_few(&threads);
            if before - self.bytes() <= before / SETTLED_SHARE {
                break;
            }
        }
        Ok(())
    }

    fn is_suspect(&self, node: &Node) -> bool {
        node.shape.kind == Kind::Block && !self.search.has_reached(node.number)
    }

    fn iter(&self) -> impl Iterator<Item = Node> {
        self.nodes.iter().filter(|node| self.is_suspect(node))
    }

    fn bytes(&self) -> u64 {
        self.iter().map(|node| node.shape.size).sum()
    }

    /// Gives the threads as they were meanwhile.
    fn look_at_process(&mut self, process: &Process, reader: &mut HeapReader) -> Result<Vec<Thread>, Doubt> {
        let memory = process.memory().map_err(|_| UNREADABLE)?;
        let snapshot = || {
            let mappings = process.smaps().map_err(|_| UNREADABLE)?;
            let resident = resident_runs(process, &mappings).map_err(|_| UNREADABLE)?;
            Ok((mappings, resident))
        };
        let (mappings, resident) = snapshot()?;
        let before = self.checksums(&process.view(&memory, &mappings, &resident));
        std::thread::sleep(PAUSE);

        let (mappings, resident) = snapshot()?;
        if mappings.iter().any(|mapping| mapping.usage.swap > 0) {
            return Err("some memory is swapped out");
        }
        let target = process.view(&memory, &mappings, &resident);
        let words = kernel::registered_words(process).ok_or("io_uring may hold pointers for requests in flight")?;
        let threads = kernel::threads(process, self.request.read_registers);
        let registers = threads.iter().flat_map(|thread| &thread.registers);
        for node in registers.filter_map(|&word| self.nodes.find(untagged(word))) {
            self.search.add_root(self.thread, node.number);
        }
        self.search.spread_fully();
        self.look_again(&target, reader, &words)?;

        let mut window = Window::new(&target);
        let mut before = before.into_iter();
        let mut has_changed = |node: &Node| {
            before.find(|&(number, _)| number == node.number) != Some((node.number, checksum(&mut window, node)))
        };
        let changed: Vec<u32> = self.iter().filter(&mut has_changed).map(|node| node.number).collect();
        self.excuse(changed);
        if memory.is_gone() { Err("the process has exited") } else { Ok(threads) }
    }

    fn checksums(&self, target: &TargetView<'_>) -> Vec<(u32, u32)> {
        let mut window = Window::new(target);
        self.iter().map(|node| (node.number, checksum(&mut window, &node))).collect()
    }

    /// Lists the blocks anew, and searches all other memory for anything that could be a pointer to a suspect.
    fn look_again(&mut self, target: &TargetView<'_>, reader: &mut HeapReader, words: &[u64]) -> Result<(), Doubt> {
        let (mut places, still_there) = self.places_to_search(target, reader)?;
        let mut filter = AddressFilter::default();
        let mut fine_filter = AddressFilter::fine(self.bytes());
        let mut suspect_ranges: Vec<AddrRange> = Vec::new();
        for node in self.iter() {
            filter.add(node.address, node.shape.size);
            fine_filter.add(node.address, node.shape.size);
            // A heap that could not be listed this time is searched whole, but its suspects hold nothing.
            if ranges::containing(&places, node.address).is_some() {
                suspect_ranges.push(node.range());
            }
        }
        places = places.into_iter().flat_map(|range| ranges::outside(&suspect_ranges, range)).collect();
        self.request.expect(places.iter().map(|range| range.end - range.start).sum());

        let mut found = Bits::default();
        let mut note = |word: u64, is_odd: bool| {
            if fine_filter.passes(word)
                && let Some(node) =
                    self.nodes.find(word).filter(|node| !is_odd || word - node.address <= MAX_ODD_OFFSET)
            {
                found.insert(node.number);
            }
        };
        words.iter().for_each(|&word| note(untagged(word), false));
        let mut window = Window::new(target);
        let mut pace = Pace::new(self.request);
        for range in places {
            window.for_each_piece(range, |start, bytes| {
                for_each_possible_pointer(start, bytes, &filter, &mut note);
                !pace.advance(bytes.len() as u64)
            });
            if pace.is_stopped {
                return Err(CUT_SHORT);
            }
        }
        if window.has_gaps {
            return Err(UNREADABLE);
        }
        let numbers = self.iter().map(|node| node.number);
        let excused = numbers.filter(|&node| found.contains(node) || !still_there.contains(node)).collect();
        self.excuse(excused);
        Ok(())
    }

    /// All memory in which a pointer would hold a block, and the suspects that are still allocated.
    fn places_to_search(
        &self,
        target: &TargetView<'_>,
        reader: &mut HeapReader,
    ) -> Result<(Vec<AddrRange>, Bits), Doubt> {
        let heaps = read_allocators(reader, target);
        let mut still_there = Bits::default();
        let mut listed = Listed::default();
        let mut places: Vec<AddrRange> = Vec::new();
        let listings = reader.blocks(target, &mut |block| {
            listed.add(&block);
            let same = self.nodes.find(block.start).filter(|node| node.range() == block && self.is_suspect(node));
            match (same, places.last_mut()) {
                (Some(node), _) => drop(still_there.insert(node.number)),
                // Only a header lies between neighbours.
                (None, Some(last)) if block.start.wrapping_sub(last.end) <= 8 => last.end = block.end.max(last.end),
                (None, _) => places.push(block),
            }
            true
        });
        let layout = MallocLayout::new(target, &heaps, &listings, &listed);
        if !layout.knows_caches {
            return Err("the allocator's caches could not be read");
        }
        let mappings = target.mappings.iter().filter(|mapping| may_hold_pointers(mapping));
        places.extend(mappings.flat_map(|mapping| resident_outside(target, mapping, &layout.covered)));
        Ok((ranges::merged(places), still_there))
    }

    /// Where no more blocks of a type lack a holder than the threads could keep in registers, or have as signal stacks,
    /// those blocks and what they hold are lost only if the registers are known and the loss is large.
    fn excuse_few(&mut self, threads: &[Thread]) {
        let knows_registers = !threads.is_empty() && threads.iter().all(|thread| thread.has_all_registers);
        let limit = SAVED_REGISTERS + threads.len();
        let mut by_type: FxHashMap<u32, (Vec<u32>, u64)> = FxHashMap::default();
        self.for_each_head(|head, bytes| {
            let (heads, total) = by_type.entry(self.nodes.shape(head).type_number).or_default();
            if heads.len() <= limit {
                heads.push(head);
                *total += bytes;
            }
        });
        by_type.retain(|_, (heads, total)| heads.len() <= limit && !(knows_registers && *total >= SMALLEST_RARE_LOSS));
        self.excuse(by_type.into_values().flat_map(|(heads, _)| heads).collect());
    }

    /// Visits the suspects that no other suspect points to, and one of each cycle that those do not lead to. Each comes
    /// with the bytes that it holds.
    fn for_each_head(&self, mut visit: impl FnMut(u32, u64)) {
        let mut is_held = Bits::default();
        for edge in self.iter().flat_map(|node| self.nodes.edges(node.number)).filter(|edge| !edge.is_weak()) {
            is_held.insert(edge.node());
        }
        let mut seen = Bits::default();
        let mut stack = Vec::new();
        for head in self.iter().filter(|node| !is_held.contains(node.number)).chain(self.iter()) {
            if !seen.insert(head.number) {
                continue;
            }
            let mut bytes = 0;
            stack.push(head.number);
            while let Some(node) = stack.pop() {
                bytes += self.nodes.shape(node).size;
                let next = self.nodes.edges(node).filter(|edge| !edge.is_weak()).map(|edge| edge.node());
                stack.extend(next.filter(|&next| !self.search.has_reached(next) && seen.insert(next)));
            }
            visit(head.number, bytes);
        }
    }

    fn excuse(&mut self, nodes: Vec<u32>) {
        nodes.into_iter().for_each(|node| self.search.add_root(self.unknown, node));
        self.search.spread_fully();
    }
}

fn checksum(window: &mut Window<'_>, node: &Node) -> u32 {
    let mut hasher = FxHasher::default();
    window.for_each_piece(node.range(), |_, bytes| {
        hasher.write(bytes);
        true
    });
    hasher.finish() as u32
}
