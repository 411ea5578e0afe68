//! Finds the culprits of many stacks.

use std::cell::Cell;

use memsampler_recording::Tables;
use memsampler_recording::schema::Frame;

use crate::culprit::Attribution;
use crate::frames::{self, Role};

/// Room for the frames of a usual stack.
const USUAL_DEPTH: usize = 40;

/// Remembers each frame's role, since finding one takes many comparisons of names, and a frame is in many stacks.
pub struct Attributor<'a> {
    tables: &'a Tables,
    roles: Vec<Cell<Option<Role>>>,
}

impl<'a> Attributor<'a> {
    /// It knows no role yet.
    pub fn new(tables: &'a Tables) -> Self {
        Self { tables, roles: vec![Cell::new(None); tables.frames().len()] }
    }

    /// The same as [`Attribution::of`].
    pub(crate) fn whole(&self, stack: u32) -> Attribution<'a> {
        self.within(stack, usize::MAX)
    }

    /// Leaves out the outer frames that cannot change the culprit or what it called. The result therefore does not know
    /// the culprit's callers, nor the note at the root.
    pub fn inner(&self, stack: u32) -> Attribution<'a> {
        // The user's first managed method is the culprit, or the second if the first only raises an event.
        self.within(stack, 2)
    }

    /// Takes the frames from the leaf until it has this many of the user's managed methods.
    fn within(&self, stack: u32, mut own_methods: usize) -> Attribution<'a> {
        let mut frames = Vec::with_capacity(USUAL_DEPTH);
        for id in self.tables.frame_ids(stack) {
            let (frame, role) = self.with_role(id as usize - 1);
            frames.push((frame, role));
            own_methods -= usize::from(role == Role::OwnManaged);
            if own_methods == 0 {
                break;
            }
        }
        Attribution::from_frames(self.tables, frames)
    }

    fn with_role(&self, index: usize) -> (&'a Frame, Role) {
        let frame = &self.tables.frames()[index];
        let role = self.roles[index].get().unwrap_or_else(|| frames::role(self.tables, frame));
        self.roles[index].set(Some(role));
        (frame, role)
    }
}
