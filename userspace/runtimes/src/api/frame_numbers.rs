//! Gives each frame that a runtime describes a made-up address, which is never reused, and tells the symbolizer its name.
//!
//! A real address would not do. All interpreted functions run at the same ones, and compiled code is soon replaced.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use memsampler_facts::runtime::{Code, CodeLines, CodePart, RuntimeFact};
use rustc_hash::FxHashMap;

/// The made-up addresses start above every real address of a process.
const FIRST: u64 = 1 << 62;
/// Each table has this many addresses to itself, since one process may have several runtimes.
const SERIES: u64 = 1 << 20;
/// A large service has some tens of thousands of lines on its stacks.
const MAX_FRAMES: u64 = 1 << 18;
const MAX_BYTES: usize = 32 << 20;

pub(crate) type Source = Option<(Arc<str>, u32)>;

pub(crate) struct FrameNumbers {
    language: &'static str,
    first: u64,
    /// The name that stands for all frames beyond the limit.
    overflow: String,
    known: FxHashMap<(Box<str>, Source), u64>,
    count: u64,
    bytes: usize,
    pub facts: Vec<RuntimeFact>,
}

impl FrameNumbers {
    pub fn new(language: &'static str) -> Self {
        static TABLES: AtomicU64 = AtomicU64::new(0);
        Self {
            language,
            first: FIRST + TABLES.fetch_add(1, Ordering::Relaxed) * SERIES % FIRST,
            overflow: format!("[too many {language} frames]"),
            known: FxHashMap::default(),
            count: 0,
            bytes: 0,
            facts: Vec::new(),
        }
    }

    /// For a function that was running, and whose name can no longer be read.
    pub fn of_unknown(&mut self) -> u64 {
        self.of_stub(&format!("[unknown {} function]", self.language))
    }

    pub fn of_method(&mut self, name: &str, source: Source) -> u64 {
        self.number(name, source, false)
    }

    pub fn of_stub(&mut self, name: &str) -> u64 {
        self.number(name, None, true)
    }

    /// The name of the method that has this number, if it has a source. This searches the whole table.
    pub fn method_at(&self, number: u64) -> Option<&str> {
        let ((name, source), _) = self.known.iter().find(|&(_, &known)| known == number)?;
        source.is_some().then_some(name)
    }

    /// A new address for a frame whose name may come later, unless the limit has been reached.
    pub fn unnamed(&mut self) -> Result<u64, u64> {
        if self.is_full() { Err(self.of_overflow()) } else { Ok(self.next()) }
    }

    fn of_overflow(&mut self) -> u64 {
        self.of_stub(&self.overflow.clone())
    }

    fn is_full(&self) -> bool {
        self.count >= MAX_FRAMES || self.bytes >= MAX_BYTES
    }

    fn next(&mut self) -> u64 {
        self.count += 1;
        self.first + self.count
    }

    fn number(&mut self, name: &str, source: Source, is_stub: bool) -> u64 {
        let key = (name.into(), source);
        if let Some(&known) = self.known.get(&key) {
            return known;
        }
        if self.is_full() && (name != self.overflow || !is_stub) {
            return self.of_overflow();
        }
        if self.is_full() {
            let Self { language, overflow, .. } = self;
            self.facts.push(RuntimeFact::Warning(format!(
                "memsampler's table of {language} frames is full, so new ones read {overflow}; record for a shorter time"
            )));
        }
        let start = self.next();
        let code = Code { time: 0, start, size: Some(1), name: name.to_owned(), is_stub, is_dynamic: false };
        self.facts.push(RuntimeFact::CodeLoaded(code));
        if key.1.is_some() {
            let parts = [CodePart { offset: 0, source: key.1.clone() }].into();
            self.facts.push(RuntimeFact::CodeLines(CodeLines { time: 0, start, parts }));
        }
        self.bytes += name.len() + key.1.as_ref().map_or(0, |(file, _)| file.len());
        self.known.insert(key, start);
        start
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_frame_is_reported_once_and_a_full_table_says_so() {
        let mut numbers = FrameNumbers::new("Java");
        let line = |line| Some(("Cart.java".into(), line));
        let first = numbers.of_method("a()", line(1));
        assert_eq!([numbers.of_method("a()", line(1)), numbers.of_method("a()", line(2))], [first, first + 1]);
        assert_eq!(std::mem::take(&mut numbers.facts).len(), 4);
        numbers.bytes = MAX_BYTES;
        let overflow = numbers.of_method("b()", None);
        assert_eq!((numbers.unnamed(), numbers.of_method("a()", line(1))), (Err(overflow), first));
        assert!(
            matches!(&numbers.facts[..], [RuntimeFact::Warning(_), RuntimeFact::CodeLoaded(code)] if code.name == "[too many Java frames]")
        );
        let mut numbers = FrameNumbers::new("Java");
        assert_eq!((0..MAX_FRAMES + 9).filter(|_| numbers.unnamed().is_err()).count(), 9);
        assert!(matches!(numbers.facts[..], [RuntimeFact::Warning(_), RuntimeFact::CodeLoaded(_)]));
    }
}
