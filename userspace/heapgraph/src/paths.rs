//! The tree of paths, which stays small and shallow whatever the shape of the heap.

use rustc_hash::FxHashMap;

use crate::graph::Root;

/// Longer paths are cut, since nobody reads them.
const MAX_DEPTH: usize = 48;
/// The path with no steps.
pub(crate) const EMPTY: u32 = 0;

/// One step on the way from a root to an object.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Step {
    /// The first step.
    Root(Root),
    /// The first step, where no root was found.
    Unrooted,
    /// An object of this type, by its number in [`crate::Retention::types`].
    Type(u32),
    /// The object before this step is the key of a dependent handle, and the one after it is the value.
    Dependent,
    /// Steps that were left out, because the path was too long or there were too many paths.
    Elided,
}

/// A path, as an earlier one with one more step. Paths are numbered from 1, and 0 has no steps.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Path {
    /// The path up to this step.
    pub parent: u32,
    /// The last step.
    pub step: Step,
}

pub(crate) struct Paths {
    list: Vec<Path>,
    /// For each path, the path of its first step, or `EMPTY` if even that step was elided.
    roots: Vec<u32>,
    /// Where a step from a path leads. That is a shorter path if the step closes a loop.
    transitions: FxHashMap<Path, u32>,
    /// The last transition that was followed. Consecutive references tend to take the same one.
    last_transition: Option<(Path, u32)>,
    limit: usize,
}

impl Paths {
    /// Past `limit` paths, new ones keep only their root and type, and past twice as many only their type.
    pub fn new(limit: usize) -> Self {
        Self { list: Vec::new(), roots: Vec::new(), transitions: FxHashMap::default(), last_transition: None, limit }
    }

    pub fn into_list(self) -> Vec<Path> {
        self.list
    }

    /// The path of a root's object.
    pub fn start(&mut self, first: Step, type_number: u32) -> u32 {
        let first = if self.list.len() < 2 * self.limit { first } else { Step::Elided };
        let first = self.child(EMPTY, first);
        self.child(first, Step::Type(type_number))
    }

    /// The path of an object that one at `holder` refers to. It always ends in `type_number`.
    pub fn follow(&mut self, holder: u32, type_number: u32) -> u32 {
        let wanted = Path { parent: holder, step: Step::Type(type_number) };
        let path = match self.last_transition {
            Some((last, path)) if last == wanted => path,
            _ => self.transitions.get(&wanted).copied().unwrap_or_else(|| self.add_transition(wanted)),
        };
        self.last_transition = Some((wanted, path));
        path
    }

    /// The path of an object that lives as long as one at `key` does.
    pub fn follow_dependent(&mut self, key: u32, type_number: u32) -> u32 {
        let handle = Path { parent: key, step: Step::Dependent };
        let fits = self.list.len() < self.limit && self.ancestors(key).count() < MAX_DEPTH;
        let holder = if fits || self.transitions.contains_key(&handle) { self.child(key, handle.step) } else { key };
        self.follow(holder, type_number)
    }

    fn add_transition(&mut self, wanted: Path) -> u32 {
        if self.list.len() >= self.limit {
            return self.overflow(wanted);
        }
        let ancestors: Vec<(u32, Step)> = self.ancestors(wanted.parent).collect();
        let before_cut = ancestors.iter().position(|&(_, step)| step == Step::Elided).map(|index| index + 1);
        let path = match recursion_target(&ancestors, wanted.step) {
            Some(earlier) => earlier,
            None if before_cut.is_none() && ancestors.len() < MAX_DEPTH => {
                return self.child(wanted.parent, wanted.step);
            }
            None => self.elide(ancestors.get(before_cut.unwrap_or(0)).map_or(EMPTY, |&(path, _)| path), wanted.step),
        };
        if self.transitions.len() < 8 * self.limit {
            self.transitions.insert(wanted, path);
        }
        path
    }

    /// Extends a path once the limit is reached. Nearly every object of a tangled heap may come here, so this does not
    /// walk the ancestors.
    fn overflow(&mut self, wanted: Path) -> u32 {
        let holder = wanted.parent as usize - 1;
        if self.list[holder].step == wanted.step {
            return wanted.parent;
        }
        self.elide(if self.list.len() < 2 * self.limit { self.roots[holder] } else { EMPTY }, wanted.step)
    }

    fn elide(&mut self, kept: u32, last: Step) -> u32 {
        let elided = self.child(kept, Step::Elided);
        self.child(elided, last)
    }

    fn child(&mut self, parent: u32, step: Step) -> u32 {
        *self.transitions.entry(Path { parent, step }).or_insert_with_key(|&path| {
            self.list.push(path);
            let number = self.list.len() as u32;
            let own = if step == Step::Elided { EMPTY } else { number };
            self.roots.push(parent.checked_sub(1).map_or(own, |parent| self.roots[parent as usize]));
            number
        })
    }

    /// `path` and each shorter one, with their last steps.
    fn ancestors(&self, mut path: u32) -> impl Iterator<Item = (u32, Step)> {
        std::iter::from_fn(move || {
            let Path { parent, step } = self.list[path.checked_sub(1)? as usize];
            Some((std::mem::replace(&mut path, parent), step))
        })
    }
}

/// The earlier path to go back to, if `step` continues a recursion. `ancestors` runs from the leaf to the root.
///
/// A type that merely comes up again is no recursion: in `object[]`, `Order`, `object[]` the order is worth seeing. It is
/// one when a whole stretch repeats itself, or when the type comes up for the third time.
fn recursion_target(ancestors: &[(u32, Step)], step: Step) -> Option<u32> {
    let mut indices = (0..ancestors.len()).filter(|&index| ancestors[index].1 == step);
    let nearest = indices.next()?;
    let since = &ancestors[..nearest];
    let before = &ancestors[nearest + 1..];
    let repeats = since.len() <= before.len() && since.iter().zip(before).all(|(one, other)| one.1 == other.1);
    (repeats || indices.next().is_some()).then_some(ancestors[nearest].0)
}
