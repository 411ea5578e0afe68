//! The tree of paths, which stays small and shallow whatever the shape of the heap.

use rustc_hash::FxHashMap;

/// Longer paths are cut, since nobody reads them.
const MAX_DEPTH: usize = 48;
/// Past the limit on paths, a step still gets one when this many objects have taken it.
const OFTEN: u8 = 8;
/// The path with no steps.
pub(crate) const EMPTY: u32 = 0;

/// What keeps an object alive from outside the heap. An earlier kind has the first claim on an object.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Root {
    /// A root with a name, by its number in the caller's list, such as [`crate::Description::fields`].
    Static(u32),
    /// A handle that also stops the object from moving.
    PinnedHandle,
    /// A strong handle. It comes before the stacks, since those change from one moment to the next.
    Handle,
    /// A local variable or a register.
    Stack,
    /// Something of the runtime's own.
    Other,
    /// The object is dead, and waits for its finalizer to run.
    FinalizerQueue,
}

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
    /// For each path, the longest start of it that ends in one of the application's types, or else its root.
    anchors: Vec<u32>,
    /// By type.
    is_own: Vec<bool>,
    /// Where a step from a path leads. That is a shorter path if the step closes a loop.
    transitions: FxHashMap<Path, u32>,
    /// The last transition that was followed. Consecutive references tend to take the same one.
    last_transition: Option<(Path, u32)>,
    /// How often each step was taken that has no path of its own, and how many have got one past the limit.
    refusals: FxHashMap<Path, u8>,
    exceptions: usize,
    limit: usize,
}

impl Paths {
    /// Past `limit` paths, new ones keep only the application's steps, and past twice as many only their root and type.
    /// A large program reaches that with its libraries' small objects alone. So as many paths again are kept for where the
    /// bulk of a heap lies: for containers, and for the steps that many objects take.
    pub fn new(limit: usize, is_own: Vec<bool>) -> Self {
        Self {
            list: Vec::new(),
            roots: Vec::new(),
            anchors: Vec::new(),
            is_own,
            transitions: FxHashMap::default(),
            last_transition: None,
            refusals: FxHashMap::default(),
            exceptions: 0,
            limit,
        }
    }

    #[inline]
    pub fn get(&self, path: u32) -> Path {
        self.list[path as usize - 1]
    }

    fn is_own(&self, step: Step) -> bool {
        matches!(step, Step::Type(number) if self.is_own.get(number as usize) == Some(&true))
    }

    pub fn into_list(self) -> Vec<Path> {
        self.list
    }

    /// The path of a root's object.
    pub fn start(&mut self, first: Step, type_number: u32) -> u32 {
        // A root is never dropped, since it says whether the object is alive. The caller bounds their number.
        let first = self.child(EMPTY, first);
        self.child(first, Step::Type(type_number))
    }

    /// The path of an object that one at `holder` refers to. It always ends in `type_number`.
    pub fn follow(&mut self, holder: u32, type_number: u32, is_container: impl FnOnce() -> bool) -> u32 {
        let wanted = Path { parent: holder, step: Step::Type(type_number) };
        let known = match self.last_transition {
            Some((last, path)) if last == wanted => Some(path),
            _ => self.transitions.get(&wanted).copied(),
        };
        let Some(path) = known else { return self.add_transition(wanted, is_container) };
        self.last_transition = Some((wanted, path));
        path
    }

    /// The path of an object that lives as long as one at `key` does.
    pub fn follow_dependent(&mut self, key: u32, type_number: u32) -> u32 {
        let handle = Path { parent: key, step: Step::Dependent };
        let fits = self.list.len() < self.limit && self.ancestors(key).count() < MAX_DEPTH;
        let holder = if fits || self.transitions.contains_key(&handle) { self.child(key, handle.step) } else { key };
        self.follow(holder, type_number, || false)
    }

    fn add_transition(&mut self, wanted: Path, is_container: impl FnOnce() -> bool) -> u32 {
        let path = if self.list.len() < self.limit {
            self.extend(wanted)
        } else if self.exceptions >= self.limit || self.refusals.len() >= 8 * self.limit {
            self.overflow(wanted)
        } else {
            let count = self.refusals.entry(wanted).or_default();
            *count = count.saturating_add(1);
            if *count < OFTEN && !is_container() {
                return self.overflow(wanted);
            }
            let before = self.list.len();
            let path = self.extend(wanted);
            self.exceptions += self.list.len() - before;
            path
        };
        if self.transitions.len() < 8 * self.limit {
            self.transitions.insert(wanted, path);
        }
        path
    }

    fn extend(&mut self, wanted: Path) -> u32 {
        let ancestors: Vec<(u32, Step)> = self.ancestors(wanted.parent).collect();
        if let Some(earlier) = recursion_target(&ancestors, wanted.step, |step| self.is_own(step)) {
            return earlier;
        }
        let has_room_for_own = ancestors.len() < 2 * MAX_DEPTH;
        let mut open = ancestors.iter().take_while(|&&(_, step)| !(has_room_for_own && self.is_own(step)));
        let before_cut = open.position(|&(_, step)| step == Step::Elided).map(|index| index + 1);
        if (has_room_for_own && self.is_own(wanted.step)) || (before_cut.is_none() && ancestors.len() < MAX_DEPTH) {
            return self.child(wanted.parent, wanted.step);
        }
        self.elide(ancestors.get(before_cut.unwrap_or(0)).map_or(EMPTY, |&(path, _)| path), wanted.step)
    }

    /// Extends a path once the limit is reached. Nearly every object of a tangled heap may come here, so this walks
    /// the ancestors only for the application's types.
    fn overflow(&mut self, wanted: Path) -> u32 {
        let holder = wanted.parent as usize - 1;
        if self.list[holder].step == wanted.step {
            return wanted.parent;
        }
        let mut kept =
            if self.list.len() - self.exceptions < 2 * self.limit { self.anchors[holder] } else { self.roots[holder] };
        if self.is_own(wanted.step) {
            if let Some((earlier, _)) = self.ancestors(kept).find(|&(_, step)| step == wanted.step) {
                return earlier;
            }
            if self.ancestors(kept).count() >= 2 * MAX_DEPTH {
                kept = self.roots[holder];
            }
        }
        self.elide(kept, wanted.step)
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
            let is_own =
                matches!(step, Step::Type(type_number) if self.is_own.get(type_number as usize) == Some(&true));
            let inherited = parent.checked_sub(1).map_or(own, |parent| self.anchors[parent as usize]);
            self.anchors.push(if is_own { number } else { inherited });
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
/// Going back must not drop the only step of one of the application's types.
fn recursion_target(ancestors: &[(u32, Step)], step: Step, is_own: impl Fn(Step) -> bool) -> Option<u32> {
    let mut indices = (0..ancestors.len()).filter(|&index| ancestors[index].1 == step);
    let nearest = indices.next()?;
    let since = &ancestors[..nearest];
    let before = &ancestors[nearest + 1..];
    let repeats = since.len() <= before.len() && since.iter().zip(before).all(|(one, other)| one.1 == other.1);
    let is_new = |step: Step| is_own(step) && before.iter().all(|earlier| earlier.1 != step);
    let is_third = indices.next().is_some() && !since.iter().any(|&(_, step)| is_new(step));
    (repeats || is_third).then_some(ancestors[nearest].0)
}
