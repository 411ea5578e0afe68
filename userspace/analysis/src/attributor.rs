//! Finds the culprits of many stacks.

use std::cell::Cell;

use memsampler_recording::Tables;

use crate::culprit::{Attribution, is_library_call};
use crate::frames::{self, Role};

/// The user's first managed method is the culprit, or the second if the first only raises an event.
pub(crate) const INNER_METHODS: usize = 2;
/// Room for the frames of a usual stack.
const USUAL_DEPTH: usize = 40;

#[derive(Clone, Copy)]
struct FrameFacts {
    role: Role,
    is_library_call: bool,
}

/// Remembers what each frame is, since finding that takes many comparisons of names, and a frame is in many stacks.
pub struct Attributor<'a> {
    tables: &'a Tables,
    facts: Vec<Cell<Option<FrameFacts>>>,
}

impl<'a> Attributor<'a> {
    /// It knows no frame yet.
    pub fn new(tables: &'a Tables) -> Self {
        Self { tables, facts: vec![Cell::new(None); tables.frames().len()] }
    }

    /// The same as [`Attribution::of`].
    pub(crate) fn whole(&self, stack: u32) -> Attribution<'a> {
        self.within(stack, usize::MAX)
    }

    /// Leaves out the outer frames that cannot change the culprit or what it called. The result therefore does not know
    /// the culprit's callers, nor the note at the root.
    pub fn inner(&self, stack: u32) -> Attribution<'a> {
        self.within(stack, INNER_METHODS)
    }

    /// For each stack that may have a frame of this name, at least how many of the user's managed methods lie below it.
    ///
    /// This one quick pass spares most stacks a walk.
    pub(crate) fn distances_below(&self, name: &str) -> Vec<Option<u8>> {
        let has_name: Vec<bool> = self.tables.frames().iter().map(|frame| frame.name == name).collect();
        let mut distances: Vec<Option<u8>> = vec![None];
        for (caller, frame) in (1..).map_while(|stack| self.tables.stack_node(stack)) {
            // Where inlined calls were added afterwards, a caller comes after its callee and is not known yet.
            let above = distances.get(caller as usize).copied().unwrap_or(Some(0));
            let step = |distance: u8| distance.saturating_add(u8::from(self.facts(frame).role == Role::OwnManaged));
            distances.push(if has_name[frame as usize - 1] { Some(0) } else { above.map(step) });
        }
        distances
    }

    /// Takes the frames from the leaf until it has this many of the user's managed methods.
    fn within(&self, stack: u32, mut own_methods: usize) -> Attribution<'a> {
        let mut frames = Vec::with_capacity(USUAL_DEPTH);
        for id in self.tables.frame_ids(stack) {
            let role = self.facts(id).role;
            frames.push((&self.tables.frames()[id as usize - 1], role));
            own_methods -= usize::from(role == Role::OwnManaged);
            if own_methods == 0 {
                break;
            }
        }
        let are_calls = self.tables.frame_ids(stack).map(|id| self.facts(id).is_library_call);
        Attribution::from_frames(self.tables, frames).with_library_calls(are_calls)
    }

    #[inline]
    fn facts(&self, id: u32) -> FrameFacts {
        let index = id as usize - 1;
        self.facts[index].get().unwrap_or_else(|| {
            let frame = &self.tables.frames()[index];
            let role = frames::role(self.tables, frame);
            let facts = FrameFacts { role, is_library_call: is_library_call(self.tables, frame) };
            self.facts[index].set(Some(facts));
            facts
        })
    }
}

#[cfg(test)]
mod tests {
    use memsampler_facts::FrameKind;
    use memsampler_recording::schema::{Definitions, Frame, Module};
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// The kind, the name and the module of each frame that a stack is drawn from.
    const FRAMES: [(FrameKind, &str, u32); 12] = [
        (FrameKind::Managed, "Shop.Cart.Add()", 0),
        (FrameKind::Managed, "Shop.Log.Sold(int)", 0),
        (FrameKind::Managed, "Shop.Program.Main()", 0),
        (FrameKind::Managed, "System.IO.Stream.Read()", 0),
        (FrameKind::Managed, "", 0),
        (FrameKind::Native, "malloc", 1),
        (FrameKind::Native, "deflate", 2),
        (FrameKind::Native, "", 2),
        (FrameKind::Native, "resize", 3),
        (FrameKind::Data, "Shop/Sold", 0),
        (FrameKind::Data, "Shop.Cart", 0),
        (FrameKind::Note, "[static]", 0),
    ];

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn the_inner_frames_give_the_same_culprit_as_all(stack_frames in prop::collection::vec(1..=12u32, 0..16)) {
            let frame = |(kind, name, module): (FrameKind, &str, u32)| {
                Frame { kind: kind.into(), name: name.into(), module, ..Frame::default() }
            };
            let paths = ["/lib/libc.so.6", "/lib/libz.so.1", "/app/shop"];
            let modules = paths.map(|path| Module { path: path.into(), ..Module::default() }).into();
            let depth = stack_frames.len() as u32;
            let stack_callers = (0..depth).collect();
            let frames = FRAMES.map(frame).into();
            let mut tables = Tables::default();
            tables.extend(Definitions { modules, frames, stack_callers, stack_frames, ..Default::default() }).unwrap();
            let attributor = Attributor::new(&tables);
            for stack in 0..=depth {
                let both = [attributor.inner(stack), Attribution::of(&tables, stack)];
                let [inner, whole] = both.map(|one| (one.frame(), one.height(), one.library(), one.module()));
                prop_assert_eq!(inner, whole);
                if let Some(culprit) = whole.0 {
                    let distance = attributor.distances_below(&culprit.name)[stack as usize];
                    prop_assert!(distance.is_some_and(|distance| usize::from(distance) < INNER_METHODS));
                }
            }
        }
    }
}
