//! Values that a stack takes from its caller, worked out once for each stack however many others pass through it.

use memsampler_recording::Tables;

/// Remembers a value for each stack, which follows from its caller's value and its leaf frame.
#[derive(Default)]
pub struct StackMemo<T> {
    /// The value of the empty stack.
    root: T,
    /// By stack, with the round in which it was worked out. Only those of the current round are valid.
    known: Vec<Option<(u32, T)>>,
    round: u32,
    /// The stacks on the way to a known one, with their frames.
    pending: Vec<(u32, u32)>,
}

impl<T: Copy> StackMemo<T> {
    /// Forgets all values, and begins again from `root`.
    pub fn restart(&mut self, root: T) {
        self.root = root;
        self.round += 1;
    }

    /// `step` takes the caller's value and the index of a frame in the tables.
    pub fn of(&mut self, tables: &Tables, mut stack: u32, mut step: impl FnMut(T, usize) -> T) -> T {
        let mut value = self.root;
        while let Some((caller, frame)) = tables.stack_node(stack) {
            if self.known.len() <= stack as usize {
                self.known.resize(stack as usize + 1, None);
            }
            if let Some((_, known)) = self.known[stack as usize].filter(|(round, _)| *round == self.round) {
                value = known;
                break;
            }
            self.pending.push((stack, frame));
            stack = caller;
        }
        while let Some((stack, frame)) = self.pending.pop() {
            value = step(value, frame as usize - 1);
            self.known[stack as usize] = Some((self.round, value));
        }
        value
    }
}
