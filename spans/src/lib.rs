//! Events and spans for memsampler. A sample that is taken inside a span has the span's labels, so
//! `memsampler report --where span=resize` shows what that work allocated.
//!
//! ```
//! use memsampler_spans::Type;
//!
//! static RESIZE: Type<2> = Type::new("shop", "resize", ["tenant", "width"]);
//! static EVICTED: Type<1> = Type::new("shop", "evicted", ["bytes"]);
//!
//! let _span = RESIZE.begin(["acme".into(), 640.into()]);
//! EVICTED.emit([4096.into()]);
//! ```
//!
//! Nothing here fails. Only the first registration can block, for 2 s at most, and only under `memsampler -- COMMAND`.
//! A signal handler must not call it.

#[cfg(not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"))))]
compile_error!("memsampler-spans is for Linux on x86-64 and arm64; make it a dependency of those targets only");

mod clock;
#[doc(hidden)]
pub mod format;
mod process;
mod system;
mod value;
#[doc(hidden)]
pub mod writer;

use std::marker::PhantomData;
use std::sync::atomic::{AtomicU32, Ordering};

use clock::now;
use process::WRITER;
pub use value::Value;
use writer::Writer;

/// A kind of event or span, with `N` values.
#[derive(Debug)]
pub struct Type<'a, const N: usize = 0> {
    provider: &'a str,
    name: &'a str,
    keys: [&'a str; N],
    /// The type's number in the ring, or 0 if it was refused.
    number: AtomicU32,
}

const UNREGISTERED: u32 = u32::MAX;

impl<'a, const N: usize> Type<'a, N> {
    /// There may be 8 keys, which have no commas. All the names together may have 245 bytes.
    pub const fn new(provider: &'a str, name: &'a str, keys: [&'a str; N]) -> Self {
        const { assert!(N <= format::MAX_VALUES, "a type has at most 8 keys") };
        Self { provider, name, keys, number: AtomicU32::new(UNREGISTERED) }
    }

    /// The first use does this too. The first type in a process makes the ring, which memsampler takes a moment to
    /// find, so register one at start-up.
    #[cold]
    pub fn register(&self) {
        let number = process::ring().map_or(0, |ring| ring.register(self.provider, self.name, &self.keys));
        self.number.store(number.into(), Ordering::Release);
    }

    #[inline]
    fn writer(&self) -> Option<(Writer<'static>, u16)> {
        match (WRITER.get(), self.number.load(Ordering::Acquire)) {
            (Some(writer), number @ 1..=0xffff) => Some((writer, number as u16)),
            _ => self.first_writer(),
        }
    }

    #[cold]
    fn first_writer(&self) -> Option<(Writer<'static>, u16)> {
        if self.number.load(Ordering::Acquire) == UNREGISTERED {
            self.register();
        }
        process::take_lane().zip(Some(self.number.load(Ordering::Acquire) as u16)).filter(|&(_, number)| number != 0)
    }

    /// Raises an event, with a value for each key.
    #[inline]
    pub fn emit(&self, values: [Value<'_>; N]) {
        if let Some((writer, number)) = self.writer() {
            writer.emit(number, &values, now);
        }
    }

    /// Until the span is dropped, this thread's samples have the label `span=NAME`, and these values under the keys.
    #[inline]
    pub fn begin(&self, values: [Value<'_>; N]) -> Span {
        let open = self.writer().and_then(|(writer, number)| Some((writer, writer.begin(number, &values, now)?)));
        Span { open, of_one_thread: PhantomData }
    }
}

/// An open span. It belongs to its thread, so do not hold it across an `await`.
#[must_use = "a span ends when it is dropped"]
pub struct Span {
    open: Option<(Writer<'static>, u64)>,
    of_one_thread: PhantomData<*const ()>,
}

impl Drop for Span {
    #[inline]
    fn drop(&mut self) {
        // The thread may have given up its lane, so that is checked. The span's own copy of the writer is used, so that
        // ending it does not wait for the thread-local load.
        if let Some((writer, entry)) = self.open.filter(|_| WRITER.get().is_some()) {
            writer.end(entry, now);
        }
    }
}
