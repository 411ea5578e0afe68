//! The steps of one look.

use std::io;

use memsampler_allocators::heaps::HeapReader;
use memsampler_census::resident_runs;
use memsampler_facts::SECOND;
use memsampler_facts::contents::{Birth, Content, Contents, Counter, Root};
use memsampler_facts::units::size;
use memsampler_heapgraph::{Kind, Search};
use memsampler_process::{Headroom, Process, TargetView, now};

use crate::collector::FIRST_RUNTIME_STACK;
use crate::early_globals::EarlyGlobals;
use crate::gather::{Gathered, gather};
use crate::holders::Roots;
use crate::lost::{Doubt, Suspects};
use crate::modules::Modules;
use crate::names::{ABANDONED, Types};
use crate::request::{Pace, Request};
use crate::rows::{Rows, largest_births};
use crate::scan::{Namer, name_unread_blocks, scan};
use crate::unreached::{claim_garbage, claim_unrooted};
use crate::window::Window;
use crate::{counters, kernel, ranges};

/// The graph of about 150 million objects.
const MAX_BYTES: u64 = 4 << 30;
const MAX_PATHS: usize = 100_000;
/// A look that took longer than this is not repeated.
const LONGEST_REPEATED: u64 = 15 * SECOND;
const NOT_TRACED: &str = "[not traced]";

/// The result of a look.
#[derive(Debug, Clone, Default)]
pub struct Look {
    /// Its births may have stacks that only [`Self::runtime_stack`] knows.
    pub contents: Contents,
    /// Those of the containers that hold most, if the request asked for them.
    pub counters: Vec<Counter>,
    runtime_stacks: Vec<Vec<u64>>,
}

impl Look {
    /// The return addresses of a birth's stack, leaf first, if it was a runtime that sampled it.
    pub fn runtime_stack(&self, birth: &Birth) -> Option<&[u64]> {
        self.runtime_stacks.get(birth.stack.checked_sub(FIRST_RUNTIME_STACK)? as usize).map(Vec::as_slice)
    }

    /// The contents for a recording, in which `number` defines each stack that a runtime sampled.
    pub fn into_contents(mut self, mut number: impl FnMut(&[u64]) -> Option<u32>) -> Contents {
        let mut contents = std::mem::take(&mut self.contents);
        for row in &mut contents.rows {
            let renumbered = |birth: &Birth| {
                let stack = self.runtime_stack(birth).map_or(Some(birth.stack), &mut number)?;
                Some(Birth { stack, ..*birth })
            };
            row.births = largest_births(&row.births.iter().filter_map(renumbered).collect::<Vec<_>>());
        }
        contents
    }
}

/// Looks at a running process, which is neither stopped nor made to grow. Fails if it exits meanwhile.
pub fn look_at_process(process: &Process, request: &Request<'_>) -> io::Result<Look> {
    let first = look_once(process, request)?;
    // A container that grows moves its table. If it does so during the look, the path to all that it holds is broken.
    let unrooted = unrooted_bytes(&first.contents);
    let all: u64 = first.contents.rows.iter().map(|row| row.bytes).sum();
    if unrooted <= all / 4 || first.contents.is_cut_short || first.contents.duration > LONGEST_REPEATED {
        return Ok(first);
    }
    let is_better = |second: &Look| !second.contents.is_cut_short && unrooted_bytes(&second.contents) < unrooted;
    Ok(look_once(process, request).ok().filter(is_better).unwrap_or(first))
}

/// The bytes of the runtimes' objects that were traced, and for which no root was found.
fn unrooted_bytes(contents: &Contents) -> u64 {
    let is_traced = |row: &&Content| row.holder.first().is_none_or(|root| root != NOT_TRACED);
    let rows = contents.rows.iter().filter(|row| row.is_managed && row.root() == Root::Unknown);
    rows.filter(is_traced).map(|row| row.bytes).sum()
}

fn look_once(process: &Process, request: &Request<'_>) -> io::Result<Look> {
    let memory = process.memory()?;
    let mappings = process.smaps()?;
    let resident = resident_runs(process, &mappings)?;
    let found = look(&process.view(&memory, &mappings, &resident), request);
    if memory.is_gone() {
        return Err(io::Error::other("the process has exited or started another program"));
    }
    Ok(found)
}

/// Finds what a target's heaps hold, who holds it, and what is lost.
pub fn look(target: &TargetView<'_>, request: &Request<'_>) -> Look {
    let time = now();
    // The heaps are read once to list them and once for pointers.
    request.expect(2 * ranges::bytes_within(target.resident, 0..u64::MAX));
    let limit = memory_limit(request);
    let mut reader = HeapReader::default();
    let modules = Modules::find(target);
    let early_globals = EarlyGlobals::read(target, &modules);
    let mut heaps = gather(target, request, &mut reader, limit);
    read_blocks(target, request, &modules, &mut heaps);
    let traced = trace(target, request, &modules, &early_globals, &mut reader, &mut heaps);

    let untraced = heaps.reported.labels.step(Root::Unknown, NOT_TRACED);
    let mut rows = Rows::new(&heaps.reported.types, &heaps.reported.labels);
    rows.add_graph(target, &heaps.nodes, &traced.paths, request.samples.iter().chain(&heaps.reported.samples));
    let counters = if request.finds_counters { find_counters(target, &heaps, &traced, &rows) } else { Vec::new() };
    for (&(type_number, kind), &tally) in &heaps.reported.untraced {
        rows.add_untraced(untraced, type_number, kind, tally);
    }
    let contents = Contents {
        process: 0,
        time,
        unread: heaps.walk.unread.saturating_add(heaps.malloc.unread).saturating_add(rows.unread),
        rows: rows.finish(),
        notes: notes(&heaps, limit, traced.doubt),
        knows_garbage: knows_garbage(&heaps),
        knows_lost: heaps.has_blocks && traced.doubt.is_none(),
        is_cut_short: heaps.is_stopped,
        duration: now() - time,
    };
    let mut stacks: Vec<_> = heaps.reported.stacks.into_iter().collect();
    stacks.sort_unstable_by_key(|&(_, number)| number);
    Look { contents, counters, runtime_stacks: stacks.into_iter().map(|(stack, _)| stack).collect() }
}

fn find_counters(target: &TargetView<'_>, heaps: &Gathered, traced: &Traced, rows: &Rows<'_>) -> Vec<Counter> {
    let (paths, path_of) = &traced.paths;
    let found = counters::find(target.memory, &heaps.nodes, (paths, path_of), &heaps.reported.globals);
    let counters = found.into_iter().map(|found| Counter {
        address: found.address,
        value: found.value,
        held_bytes: found.held_bytes,
        is_single: found.is_single,
        entries: rows.describe(paths, found.entries),
    });
    // The dead have no holder.
    counters.filter(|counter| !counter.entries.holder.is_empty()).collect()
}

fn memory_limit(request: &Request<'_>) -> u64 {
    let spare = Process::open(std::process::id()).map_or(u64::MAX, |own| Headroom::of(&own).spare());
    request.max_bytes.unwrap_or(MAX_BYTES).min(spare)
}

fn knows_garbage(heaps: &Gathered) -> bool {
    heaps.walk.knows_garbage && !heaps.walk.is_torn && !heaps.nodes.is_full() && !heaps.is_stopped
}

fn read_blocks(target: &TargetView<'_>, request: &Request<'_>, modules: &Modules<'_>, heaps: &mut Gathered) {
    if !heaps.has_blocks {
        return;
    }
    let mut pace = Pace::new(request);
    let mut namer = Namer::new(target, modules, &mut heaps.reported.types);
    scan(&mut heaps.nodes, &mut namer, heaps.walk.knows_garbage, &mut pace);
    if pace.is_stopped {
        name_unread_blocks(&mut heaps.nodes, &mut namer);
    }
    let mut window = Window::new(target);
    for (block, tally) in heaps.sampled_blocks.drain(..) {
        let is_stopped = pace.advance(tally.bytes);
        let type_number = if is_stopped { Types::UNREAD } else { namer.type_of(block.clone(), window.get(block)) };
        let sum = heaps.reported.untraced.entry((type_number, Kind::Block)).or_default();
        *sum = sum.plus(tally);
    }
    heaps.is_stopped |= pace.is_stopped;
}

struct Traced {
    paths: (Vec<memsampler_heapgraph::Path>, Vec<u32>),
    /// Why no block is called lost.
    doubt: Option<Doubt>,
}

/// Gives every node a path.
fn trace(
    target: &TargetView<'_>,
    request: &Request<'_>,
    modules: &Modules<'_>,
    early_globals: &EarlyGlobals,
    reader: &mut HeapReader,
    heaps: &mut Gathered,
) -> Traced {
    let threads = target.running.map_or_else(|| request.threads.to_vec(), |process| kernel::threads(process, None));
    let dead = if knows_garbage(heaps) { Root::Garbage } else { Root::Unknown };
    let Gathered { nodes, reported, .. } = heaps;
    let mut search = Search::new(nodes, &reported.types.roles, Some(Types::FOREIGN_BLOCKS), MAX_PATHS);
    let mut roots = Roots::new(target, nodes, &mut reported.labels, heaps.walk.knows_garbage);
    roots.add_reported_globals(modules, &reported.globals);
    roots.add_reported(std::mem::take(&mut reported.roots), &reported.root_ranges);
    let mut pace = Pace::new(request);
    let inside = ranges::merged([&heaps.malloc.covered[..], &heaps.gc_ranges].concat());
    roots.add_memory(modules, &threads, &inside, &mut pace);
    roots.add_replaced(modules, early_globals);
    roots.search(&mut search);
    heaps.is_stopped |= pace.is_stopped;
    let unreached = reported.labels.step(dead, "");
    if dead == Root::Garbage {
        let roots = ["", ABANDONED].map(|name| reported.labels.step(Root::Garbage, name));
        claim_garbage(nodes, &mut search, &reported.types.without_finalizer, roots);
    } else {
        claim_unrooted(nodes, &mut search, unreached);
    }

    let unknown = reported.labels.step(Root::Unknown, "");
    let doubt = if heaps.is_stopped {
        Some("the look was cut short")
    } else if nodes.is_full() {
        Some("not all blocks were traced")
    } else if request.is_partial {
        Some("some memory is missing")
    } else if !heaps.has_blocks {
        None
    } else {
        let thread = reported.labels.step(Root::Thread, "");
        Suspects { nodes, search: &mut search, unknown, thread, request }.confirm(target, reader).err()
    };
    let last = if doubt.is_some() { unknown } else { reported.labels.step(Root::Lost, "") };
    for node in 0..nodes.count() {
        search.claim(last, node);
    }
    Traced { paths: search.finish(), doubt }
}

fn notes(heaps: &Gathered, limit: u64, doubt: Option<Doubt>) -> Vec<String> {
    let mut notes = heaps.walk.notes.clone();
    if heaps.is_stopped {
        notes.push("The look was cut short, so blocks and holders are missing, and types are estimated.".to_owned());
    }
    if heaps.walk.is_torn {
        notes.push("Collections moved objects during every attempt, so some holders are missing.".to_owned());
    }
    if heaps.nodes.is_full() {
        notes.push(format!(
            "The heaps have more than can be traced in {} of memory. The rest is counted by type, from a sample for \
             native blocks, and its holders are unknown.",
            size(limit)
        ));
    }
    notes.extend(doubt.filter(|_| heaps.has_blocks).map(|doubt| format!("No block is called lost, since {doubt}.")));
    notes.dedup();
    notes
}
