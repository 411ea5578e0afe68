//! The search through a function's branches for a way out, which is the same on every processor.

use rustc_hash::FxHashSet;

/// A method that takes longer to reach an exit is large enough to have a frame.
const MAX_INSTRUCTIONS: usize = 2000;
const WINDOW_BYTES: usize = 256;

/// What one instruction means for the path that reached it.
pub(super) enum Outcome<Rule> {
    Continues,
    /// The path goes on, and another one starts at this address with the same state.
    Forks(u64),
    Found(Rule),
    DeadEnd,
}

/// Follows every path from `start` until one gives a rule. `step` interprets the instruction at a path's address, and
/// moves that address on.
pub(super) fn search<State: Copy, Rule>(
    start: u64,
    state: State,
    mut step: impl FnMut(&mut u64, &mut State) -> Outcome<Rule>,
) -> Option<Rule> {
    let mut paths = vec![(start, state)];
    let mut seen = FxHashSet::default();
    while let Some((mut ip, mut state)) = paths.pop() {
        while seen.len() < MAX_INSTRUCTIONS && seen.insert(ip) {
            match step(&mut ip, &mut state) {
                Outcome::Continues => {}
                Outcome::Forks(target) => paths.push((target, state)),
                Outcome::Found(rule) => return Some(rule),
                Outcome::DeadEnd => break,
            }
        }
    }
    None
}

/// A cache of the code around the search, since each read of the target is a system call.
pub(super) struct CodeWindow<Read> {
    read: Read,
    bytes: [u8; WINDOW_BYTES],
    start: u64,
    filled: usize,
}

impl<Read: Fn(u64, &mut [u8]) -> usize> CodeWindow<Read> {
    pub(super) fn new(read: Read) -> Self {
        Self { read, bytes: [0; WINDOW_BYTES], start: 0, filled: 0 }
    }

    /// The code from `address` on. It is shorter than `wanted` bytes only if no more can be read.
    pub(super) fn at(&mut self, address: u64, wanted: usize) -> &[u8] {
        if address.wrapping_sub(self.start).saturating_add(wanted as u64) > self.filled as u64 {
            self.start = address;
            self.filled = (self.read)(address, &mut self.bytes);
        }
        &self.bytes[address.wrapping_sub(self.start) as usize..self.filled]
    }
}

/// A reader of `code`, which is taken to be at 0x1000.
#[cfg(test)]
pub(super) fn reader_of(code: &[u8]) -> impl Fn(u64, &mut [u8]) -> usize {
    move |address, buffer| memsampler_process::TargetMemory::read(&code, address.wrapping_sub(0x1000), buffer)
}
