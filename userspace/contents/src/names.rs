//! Numbers the names of types and of roots.

use memsampler_facts::contents::Root;
use memsampler_facts::text::printable;
use memsampler_heapgraph::{Bits, Step, TypeRole};
use memsampler_runtimes::ownership::{is_own_name, is_own_type};
use rustc_hash::FxHashMap;

/// No program has more types or variables than this, but a corrupt heap may seem to.
const MAX_NAMES: usize = 1 << 19;
/// The label of the dead objects that no finalizer will see.
pub(crate) const ABANDONED: &str = "[no finalizer]";
const TOO_MANY: &str = "[other]";

/// Where a type's name comes from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Source {
    Runtime,
    Class,
    Description,
}

pub(crate) struct Types {
    pub names: Vec<String>,
    pub roles: Vec<TypeRole>,
    pub without_finalizer: Bits,
    numbers: FxHashMap<(Source, String), u32>,
}

impl Types {
    /// The type of a block that has not been read.
    pub const UNREAD: u32 = 0;
    /// The last step for the blocks that are named after the object that holds them.
    pub const FOREIGN_BLOCKS: u32 = 1;

    pub fn new() -> Self {
        let mut types = Self {
            names: Vec::new(),
            roles: Vec::new(),
            without_finalizer: Bits::default(),
            numbers: FxHashMap::default(),
        };
        types.number(Source::Description, "[not read]");
        types.number(Source::Description, "blocks");
        types
    }

    pub fn number(&mut self, source: Source, name: &str) -> u32 {
        let mut key = (source, printable(name.to_owned()));
        if self.names.len() >= MAX_NAMES && !self.numbers.contains_key(&key) {
            key.1 = TOO_MANY.to_owned();
        }
        *self.numbers.entry(key).or_insert_with_key(|(_, name)| {
            let is_own = match source {
                Source::Runtime => is_own_type(name),
                Source::Class => is_own_name(name),
                Source::Description => false,
            };
            let is_managed = source == Source::Runtime;
            self.roles.push(TypeRole { is_own, is_managed, is_description: source == Source::Description });
            self.names.push(name.clone());
            self.names.len() as u32 - 1
        })
    }
}

/// The first steps of paths.
#[derive(Default)]
pub(crate) struct Labels {
    pub list: Vec<(Root, String)>,
    numbers: FxHashMap<(Root, String), u32>,
}

impl Labels {
    /// A root without a name is called after its kind.
    pub fn number(&mut self, kind: Root, name: &str) -> u32 {
        let mut key = (kind, printable(if name.is_empty() { nameless(kind) } else { name }.to_owned()));
        if self.list.len() >= MAX_NAMES && !self.numbers.contains_key(&key) {
            key.1 = nameless(kind).to_owned();
        }
        *self.numbers.entry(key).or_insert_with_key(|key| {
            self.list.push(key.clone());
            self.list.len() as u32 - 1
        })
    }

    pub fn step(&mut self, kind: Root, name: &str) -> Step {
        Self::step_of(self.number(kind, name))
    }

    pub fn step_of(label: u32) -> Step {
        Step::Root(memsampler_heapgraph::Root::Static(label))
    }

    /// The root that a path's first step stands for.
    pub fn of_step(&self, step: Step) -> (Root, &str) {
        match step {
            Step::Root(memsampler_heapgraph::Root::Static(label)) => {
                let (kind, name) = &self.list[label as usize];
                (*kind, name)
            }
            _ => (Root::Unknown, nameless(Root::Unknown)),
        }
    }
}

fn nameless(kind: Root) -> &'static str {
    match kind {
        Root::Global => "[static]",
        Root::PinnedHandle => "[pinned handle]",
        Root::Handle => "[handle]",
        Root::Thread => "[thread]",
        Root::Runtime => "[runtime]",
        Root::FinalizerQueue => "[finalizer queue]",
        Root::Unknown | Root::Garbage | Root::Lost => "[unknown root]",
    }
}
