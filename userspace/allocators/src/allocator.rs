//! The descriptor that each allocator's folder provides.

use std::fs::File;

use memsampler_facts::own_frames::OwnFrames;
use memsampler_process::{Mapping, Process};

use crate::advice::Situation;
use crate::heaps::inspector::HeapInspector;
use crate::probes::binary::Functions;
use crate::probes::signature::EntryPoint;
use crate::wrapping::Wrapping;

/// All that memsampler knows about one allocator.
pub trait Allocator: Sync {
    /// Its name in reports.
    fn name(&self) -> &'static str;

    /// The frames that are its own, and not the program's.
    fn own_frames(&self) -> &'static OwnFrames;

    /// What to do about free memory that it keeps.
    fn remedy(&self, situation: &Situation<'_>) -> String {
        situation.if_trimmable("Lower the peak itself, by working in smaller batches.")
    }

    /// The functions to probe. Where two are aliases, stacks show the name of the first.
    fn entry_points(&self) -> &'static [EntryPoint];

    /// The inner function that makes every large block, if it has one. Without its symbol, that is taken to be the
    /// largest function that both `malloc` and `calloc` call.
    fn slow_path(&self) -> Option<EntryPoint> {
        None
    }

    /// Detects it in a file with these functions. Returns the prefix of the entry points' names, once for each copy.
    fn prefixes<'data>(&self, functions: &Functions<'data>) -> Vec<&'data str>;

    /// A string in its read-only data, by which it is detected in a program without symbols.
    fn identifying_text(&self, _exported: &Functions<'_>) -> Option<&'static str> {
        None
    }

    /// Whether it is part of a C library. `operator new` is then the C++ library's, and ends in its `malloc`.
    fn is_in_c_library(&self) -> bool {
        false
    }

    /// Whether a file of this name has a copy of it that serves only while a program is loaded, and so needs no probes.
    fn is_bootstrap_file(&self, _file_name: &str) -> bool {
        false
    }

    /// Opens the file that is about to be loaded for it, in a process that has only just begun.
    fn expected_file(&self, _process: &Process, _mappings: &[Mapping]) -> Option<File> {
        None
    }

    /// What the shim must know to wrap more than its standard functions.
    fn wrapping(&self) -> Option<&'static Wrapping> {
        None
    }

    /// A new reader of its heap, for one process. Returns `None` if its heap cannot be read.
    fn heap_inspector(&self) -> Option<Box<dyn HeapInspector>> {
        None
    }
}
