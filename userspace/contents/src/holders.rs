//! Finds the roots, and searches from them in the order that gives the paths which a reader wants.

use memsampler_facts::AddrRange;
use memsampler_facts::contents::Root;
use memsampler_heapgraph::{Bits, Kind, Node, Nodes, Search};
use memsampler_process::TargetView;
use memsampler_runtimes::ownership::is_own_name;
use memsampler_symbolize::variables::variable_name;
use rustc_hash::FxHashMap;

use crate::early_globals::EarlyGlobals;
use crate::layout::{is_device, resident_outside};
use crate::modules::{Module, Modules};
use crate::names::Labels;
use crate::ownership::{Author, is_linked_in_runtime};
use crate::ranges;
use crate::request::{Pace, Thread};
use crate::scan::is_owning;
use crate::stacks::{Stacks, has_control_block};
use crate::window::{Window, untagged, words};

/// The groups of roots, in the order in which they are searched.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Turn {
    OwnStatic,
    OwnGlobal,
    LibraryStatic,
    LibraryGlobal,
    PinnedHandle,
    Handle,
    /// A global variable that points far into a block, or to an object.
    WeakGlobal,
    ManagedThread,
    NativeThread,
    Runtime,
    RuntimeGlobal,
    FinalizerQueue,
    Unnamed,
}

impl Turn {
    fn of_reported(kind: Root, name: &str) -> Self {
        match kind {
            Root::Global if is_own_name(name) => Self::OwnStatic,
            Root::Global => Self::LibraryStatic,
            Root::PinnedHandle => Self::PinnedHandle,
            Root::Handle => Self::Handle,
            Root::Thread => Self::ManagedThread,
            Root::Runtime => Self::Runtime,
            Root::FinalizerQueue => Self::FinalizerQueue,
            Root::Unknown | Root::Garbage | Root::Lost => Self::Unnamed,
        }
    }
}

/// Collects the roots of a graph.
pub(crate) struct Roots<'a> {
    target: &'a TargetView<'a>,
    nodes: &'a Nodes,
    labels: &'a mut Labels,
    knows_garbage: bool,
    /// Each root's turn, label and node.
    list: Vec<(Turn, u32, u32)>,
    /// The nodes that have a root in each turn. Only the first counts, which bounds the list.
    rooted: [Bits; Turn::Unnamed as usize + 1],
}

impl<'a> Roots<'a> {
    pub fn new(target: &'a TargetView<'a>, nodes: &'a Nodes, labels: &'a mut Labels, knows_garbage: bool) -> Self {
        Self { target, nodes, labels, knows_garbage, list: Vec::new(), rooted: Default::default() }
    }

    fn add(&mut self, turn: Turn, label: u32, node: u32) {
        if self.rooted[turn as usize].insert(node) {
            self.list.push((turn, label, node));
        }
    }

    /// Adds the roots that the runtimes gave. Of two names for one object, the first in the alphabet is kept, so that
    /// two looks agree.
    pub fn add_reported(&mut self, mut roots: Vec<(u32, u64)>, root_ranges: &[(u32, AddrRange)]) {
        let turns: Vec<Turn> = self.labels.list.iter().map(|(kind, name)| Turn::of_reported(*kind, name)).collect();
        roots.sort_by_key(|&(label, _)| &self.labels.list[label as usize].1);
        for (label, address) in roots {
            if let Some(node) = self.nodes.find(address) {
                self.add(turns[label as usize], label, node.number);
            }
        }
        let mut window = Window::new(self.target);
        for (label, range) in root_ranges {
            window.for_each_piece(range.clone(), |start, bytes| {
                let nodes = self.nodes;
                for node in words(start, bytes).filter_map(|(_, word)| nodes.find(word)) {
                    self.add(turns[*label as usize], *label, node.number);
                }
                true
            });
        }
    }

    /// Adds the roots that a runtime gave by the addresses of their variables.
    pub fn add_reported_globals(&mut self, modules: &Modules<'_>, globals: &[(u64, u64)]) {
        for &(address, target) in globals {
            let Some(node) = self.nodes.find(target) else { continue };
            let name = modules.at(address).map_or_else(String::new, |module| {
                let symbol = module.variable_at(self.target, address).map(|(name, _)| name.to_owned());
                symbol.unwrap_or_else(|| format!("{} data", module.mapping.file_name()))
            });
            let kind = if is_linked_in_runtime(&name) { Root::Runtime } else { Root::Global };
            let label = self.labels.number(kind, &name);
            self.add(Turn::of_reported(kind, &name), label, node.number);
        }
    }

    /// Adds the pointers in all private writable memory outside `heaps`.
    pub fn add_memory(&mut self, modules: &Modules<'_>, threads: &[Thread], heaps: &[AddrRange], pace: &mut Pace<'_>) {
        let thread = self.labels.number(Root::Thread, "");
        let unnamed = self.labels.number(Root::Unknown, "");
        for &register in threads.iter().flat_map(|thread| &thread.registers) {
            if let Some(node) = self.pointee(register) {
                self.add(Turn::NativeThread, thread, node.number);
            }
        }
        let stacks = Stacks::find(self.target, threads);
        let mut variables = FxHashMap::default();
        let mut window = Window::new(self.target);
        let mappings = self.target.mappings.iter().filter(|one| one.writable && !one.shared && !is_device(one));
        let target = self.target;
        for range in mappings.flat_map(|mapping| resident_outside(target, mapping, heaps)) {
            window.for_each_piece(range, |start, bytes| {
                let is_thread_local = has_control_block(start, bytes);
                for (address, word) in words(start, bytes) {
                    let Some(node) = self.pointee(word) else { continue };
                    if let Some(module) = modules.at(address) {
                        self.add_global(module, address, untagged(word), &node, &mut variables);
                    } else if ranges::containing(&stacks.stale, address).is_some() {
                        continue;
                    } else if is_thread_local || ranges::containing(&stacks.live, address).is_some() {
                        self.add(Turn::NativeThread, thread, node.number);
                    } else {
                        self.add(Turn::Unnamed, unnamed, node.number);
                    }
                }
                !pace.advance(bytes.len() as u64)
            });
        }
    }

    /// Adds what each variable pointed to earlier, if it now points to a block that is too young to be in the graph.
    pub fn add_replaced(&mut self, modules: &Modules<'_>, early: &EarlyGlobals) {
        const MAX_READS: usize = 4096;
        let nodes = self.nodes;
        let blocks = early.iter().filter_map(|(address, word)| Some((address, word, nodes.find(word)?)));
        let rooted = &self.rooted[Turn::OwnGlobal as usize];
        let dropped = blocks.filter(|(.., node)| node.shape.kind == Kind::Block && !rooted.contains(node.number));
        let mut variables = FxHashMap::default();
        for (address, word, node) in dropped.take(MAX_READS).collect::<Vec<_>>() {
            let has_young_block =
                self.target.memory.u64_at(address).is_some_and(|now| now != 0 && nodes.find(now).is_none());
            if let Some(module) = modules.at(address).filter(|_| has_young_block) {
                self.add_global(module, address, word, &node, &mut variables);
            }
        }
    }

    #[inline]
    fn pointee(&self, word: u64) -> Option<Node> {
        self.nodes.find(untagged(word)).filter(|node| node.shape.kind != Kind::Object || !self.knows_garbage)
    }

    /// `known` has the labels by the address of their variable.
    fn add_global(&mut self, module: &Module<'_>, address: u64, to: u64, node: &Node, known: &mut FxHashMap<u64, u32>) {
        let variable = module.variable_at(self.target, address);
        let label = *known.entry(variable.map_or(module.extent.start, |(_, start)| start)).or_insert_with(|| {
            let name = variable.map(|(name, _)| variable_name(name));
            let kind = if module.author == Author::Runtime { Root::Runtime } else { Root::Global };
            self.labels.number(kind, &name.unwrap_or_else(|| format!("{} data", module.mapping.file_name())))
        });
        let turn = match module.author {
            Author::Runtime => Turn::RuntimeGlobal,
            _ if node.shape.kind != Kind::Block || !is_owning(to, node) => Turn::WeakGlobal,
            Author::Application => Turn::OwnGlobal,
            Author::Library | Author::Support => Turn::LibraryGlobal,
        };
        self.add(turn, label, node.number);
    }

    /// Gives a path to all that the roots lead to.
    pub fn search(mut self, search: &mut Search<'_>) {
        self.list.sort_by_key(|&(turn, ..)| turn);
        // What a variable points to directly goes by that variable's name, though an earlier root may also reach it.
        self.list
            .retain(|&(turn, label, node)| turn > Turn::LibraryGlobal || search.claim(Labels::step_of(label), node));
        for group in self.list.chunk_by(|one, next| one.0 == next.0) {
            let turn = group[0].0;
            if turn >= Turn::FinalizerQueue {
                search.spread_fully();
            } else if turn > Turn::WeakGlobal {
                search.spread_weakly();
            }
            for &(_, label, node) in group {
                if turn <= Turn::LibraryGlobal {
                    search.resume_at(node);
                } else {
                    search.add_root(Labels::step_of(label), node);
                }
            }
            search.spread();
        }
        search.spread_fully();
    }
}
