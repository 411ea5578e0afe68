//! V8 sets a class's fields in a function of its own making, which has one name in all classes. To the programmer those
//! lines are part of the constructor, so the two frames become one.

use memsampler_unwind::RawFrame;
use rustc_hash::FxHashMap;

use crate::api::code_cache::Cache;
use crate::api::frame_numbers::{FrameNumbers, Source};

const NAME: &str = "<instance_members_initializer>";

#[derive(Default)]
pub(super) struct Initializers {
    /// By the frame's number, so the table of numbers bounds this one too.
    sources: FxHashMap<u64, Source>,
    /// By the numbers of an initializer and its caller.
    joined: Cache<(u64, u64), Option<u64>>,
}

impl Initializers {
    /// Numbers a frame of any function, and remembers it if it is an initializer's.
    pub fn number(&mut self, numbers: &mut FrameNumbers, name: &str, source: Source) -> u64 {
        let number = numbers.of_method(name, source.clone());
        if name == NAME {
            self.sources.insert(number, source);
        }
        number
    }

    /// Gives each initializer its caller's name and place. `frames` are innermost first.
    pub fn join_to_constructors(&mut self, numbers: &mut FrameNumbers, frames: &mut Vec<RawFrame>) {
        frames.dedup_by(|caller, callee| {
            let joined = self.join(numbers, callee.address, caller.address);
            callee.address = joined.unwrap_or(callee.address);
            joined.is_some()
        });
    }

    fn join(&mut self, numbers: &mut FrameNumbers, callee: u64, caller: u64) -> Option<u64> {
        let source = self.sources.get(&callee)?;
        if let Some(&known) = self.joined.get(&(callee, caller)) {
            return known;
        }
        let constructor = numbers.method_at(caller).map(str::to_owned);
        let joined = constructor.map(|name| numbers.of_method(&name, source.clone()));
        self.joined.insert((callee, caller), joined, 0);
        joined
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_field_keeps_its_line_and_takes_the_name_of_its_class() {
        let mut numbers = FrameNumbers::new("JavaScript");
        let mut initializers = Initializers::default();
        let mut number = |name, line| initializers.number(&mut numbers, name, Some(("shop.js".into(), line)));
        let [field, constructor, caller, expected] =
            [(NAME, 34), ("Upload", 33), ("receive", 40), ("Upload", 34)].map(|(name, line)| number(name, line));
        let unknown = numbers.of_unknown();
        let mut join = |addresses: &[u64]| {
            let mut frames = Vec::from_iter(addresses.iter().map(|&address| RawFrame { address, image: None }));
            initializers.join_to_constructors(&mut numbers, &mut frames);
            Vec::from_iter(frames.iter().map(|frame| frame.address))
        };
        assert_eq!(join(&[7, field, constructor, caller]), [7, expected, caller]);
        assert_eq!(join(&[field, unknown, caller]), [field, unknown, caller]);
    }
}
