//! Interns paths through a tree.

use memsampler_recording::Tables;
use memsampler_recording::schema::Definitions;
use rustc_hash::FxHashMap;

/// Numbers each distinct path of numbers, from 1. A path comes after its parent, and the empty one is 0.
#[derive(Default)]
pub struct Paths {
    /// The parent and the last step of each.
    pub nodes: Vec<(u32, u32)>,
    ids: FxHashMap<(u32, u32), u32>,
}

impl Paths {
    /// The number of the path that goes one step further than `parent`.
    pub fn child(&mut self, parent: u32, step: u32) -> u32 {
        *self.ids.entry((parent, step)).or_insert_with(|| {
            self.nodes.push((parent, step));
            self.nodes.len() as u32
        })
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
