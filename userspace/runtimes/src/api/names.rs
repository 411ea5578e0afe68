//! Where the names of a runtime's functions come from: a poller of its own, a perf map or jitdump, or a table in its binary.

use memsampler_facts::runtime::Code;
use memsampler_facts::text::printable;
use memsampler_symbolize::{FindFunctionTable, OpenCodeReader};

use super::environment::Environment;
use super::poller::{Poller, Target};

type NewPoller = fn(Target) -> Box<dyn Poller>;

pub(crate) struct Names {
    /// Makes the poller that follows one process. Beside names, a poller may report any other fact.
    pub poller: Option<NewPoller>,
    /// Parses the label of an entry in a perf map or a jitdump, if this runtime wrote it.
    pub parse_label: fn(&str) -> Option<Label<'_>>,
    /// Whether the code with this label keeps its address for ever, so that its name survives damage to the file.
    pub is_permanent: fn(&str) -> bool,
    /// The folder in which the perf map is sought before `/tmp`.
    pub perf_map_folder: fn(&Environment) -> Option<&str>,
    /// Whether it keeps its perf map open, so that a file which the process does not have open is another's.
    pub keeps_perf_map_open: bool,
    /// Whether a forked child's perf map lacks the code from before the fork, so that its parents' maps are needed too.
    pub inherits_perf_maps: bool,
    /// Takes the runtime's version, and tells the user how to get names, if its frames cannot be read as it is.
    pub how_to_enable: fn(Option<&str>) -> Option<&'static str>,
    /// Finds the runtime's own table of functions in a native file.
    pub function_table: FindFunctionTable,
    /// Makes the reader that names compiled code from the runtime's memory.
    pub code_reader: OpenCodeReader,
}

impl Names {
    pub const NONE: Self = Self {
        poller: None,
        parse_label: |_| None,
        is_permanent: |_| false,
        perf_map_folder: |_| None,
        keeps_perf_map_open: false,
        inherits_perf_maps: false,
        how_to_enable: |_| None,
        function_table: |_| None,
        code_reader: |_, _| None,
    };
}

/// The name of a function, as its source would spell it.
#[derive(Debug, PartialEq)]
pub(crate) struct Name {
    pub text: String,
    /// Whether it is the runtime's glue between functions.
    pub is_stub: bool,
    /// Whether the program emitted it while it ran.
    pub is_dynamic: bool,
}

impl Name {
    pub fn function(text: impl Into<String>) -> Self {
        Self { text: text.into(), is_stub: false, is_dynamic: false }
    }

    pub fn stub(text: impl Into<String>) -> Self {
        Self { is_stub: true, ..Self::function(text) }
    }

    pub fn into_code(self, time: u64, start: u64, size: Option<u32>) -> Code {
        let Self { text, is_stub, is_dynamic } = self;
        Code { time, start, size, name: printable(text), is_stub, is_dynamic }
    }
}

/// What the label of an entry in a perf map or a jitdump says.
pub(crate) struct Label<'a> {
    pub name: Name,
    /// The function's file, which may be empty, and its first line or 0. `Some` replaces a jitdump's table of lines.
    pub source: Option<(&'a str, u32)>,
}

impl From<Name> for Label<'_> {
    fn from(name: Name) -> Self {
        Self { name, source: None }
    }
}
