//! Interns paths through a tree.

use std::num::NonZeroU32;

use memsampler_recording::Tables;
use memsampler_recording::schema::Definitions;
use rustc_hash::FxHashMap;

/// Numbers each distinct path of numbers, from 1. A path comes after its parent, and the empty one is 0.
#[derive(Default)]
pub struct Paths {
    /// The parent and the last step of each.
    pub nodes: Vec<(u32, u32)>,
    /// By parent, the last step and the number of its first child. Most have no other, which spares the hashing.
    first_children: Vec<Option<(u32, NonZeroU32)>>,
    further_children: FxHashMap<(u32, u32), NonZeroU32>,
}

impl Paths {
    /// The number of the path that goes one step further than `parent`.
    pub fn child(&mut self, parent: u32, step: u32) -> u32 {
        self.first_children.resize(self.nodes.len() + 1, None);
        let next = NonZeroU32::MIN.saturating_add(self.nodes.len() as u32);
        let child = match *self.first_children[parent as usize].get_or_insert((step, next)) {
            (first_step, first) if first_step == step => first,
            _ => *self.further_children.entry((parent, step)).or_insert(next),
        };
        if child == next {
            self.nodes.push((parent, step));
        }
        child.get()
    }

    /// The tables that have these paths as their stacks, whose steps are the frames in `definitions`.
    pub(crate) fn into_tables(self, definitions: Definitions) -> Tables {
        let (stack_callers, stack_frames) = self.nodes.into_iter().unzip();
        let mut tables = Tables::default();
        let outcome = tables.extend(Definitions { stack_callers, stack_frames, ..definitions });
        debug_assert!(outcome.is_ok(), "a path comes after its parent");
        tables
    }
}
