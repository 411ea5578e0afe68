//! The application's global variables as they were before its heaps were listed.
//!
//! A list that grows at its head has a new one by the time the roots are read. That block is too young to be in the
//! graph, so the path to the whole list would be broken. The head from before the listing stands in for it.

use memsampler_process::TargetView;

use crate::modules::Modules;
use crate::ownership::Author;
use crate::ranges;
use crate::window::{Window, words};

const MAX_POINTERS: usize = 1 << 16;

/// The address and the value of each word that may be a pointer, in order of address.
#[derive(Default)]
pub(crate) struct EarlyGlobals(Vec<(u64, u64)>);

impl EarlyGlobals {
    /// A target that is not running has none.
    pub fn read(target: &TargetView<'_>, modules: &Modules<'_>) -> Self {
        let is_own_data = |address| modules.at(address).is_some_and(|module| module.author == Author::Application);
        let mappings = target.mappings.iter().filter(|one| one.writable && !one.shared && is_own_data(one.start));
        let data = mappings.filter(|_| target.running.is_some());
        let may_be_pointer = |&(_, word): &(u64, u64)| word.is_multiple_of(8) && target.mapping_at(word).is_some();
        let mut window = Window::new(target);
        let mut pointers = Vec::new();
        for range in data.flat_map(|mapping| ranges::within(target.resident, mapping.start..mapping.end)) {
            window.for_each_piece(range, |start, bytes| {
                let room = MAX_POINTERS - pointers.len();
                pointers.extend(words(start, bytes).filter(may_be_pointer).take(room));
                pointers.len() < MAX_POINTERS
            });
        }
        Self(pointers)
    }

    pub fn iter(&self) -> impl Iterator<Item = (u64, u64)> {
        self.0.iter().copied()
    }
}
