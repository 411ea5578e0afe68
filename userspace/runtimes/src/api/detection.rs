//! How to recognize a runtime, and its threads, from outside the process.

use memsampler_process::{Mapping, Process};

use super::elf::Elf;

/// The length of the longest version that is believed.
pub(crate) const MAX_VERSION: usize = 40;

pub(crate) struct Detection {
    /// The value of the agent's `runtime` label. A runtime without one counts as native.
    pub label: Option<&'static str>,
    /// A process gets the label if it maps a file with one of these names, which a version may follow.
    pub label_files: &'static [&'static str],
    /// The exact names of the libraries whose loading starts the runtime, at any time in a process's life.
    pub libraries: &'static [&'static str],
    /// Recognizes the runtime in an executable mapping of an ELF file. A runtime with a poller can leave it to that.
    pub identify: fn(&Elf, &Mapping) -> Option<Identity>,
    /// `identify` sees the program, and the libraries whose names begin with one of these.
    pub library_prefixes: &'static [&'static str],
    /// Takes a process's name and arguments, and gives the path of the application without its extension.
    pub application: for<'a> fn(&str, &'a [String]) -> Option<&'a str>,
    /// Takes a process's name and arguments and what the user typed after `--pid`, and says whether they match.
    pub matches_name: fn(&str, &[String], &str) -> bool,
    /// The name of the thread that runs finalizers.
    pub finalizer_thread: Option<&'static str>,
    /// How the names begin of the threads that work for memsampler and tools like it, and not for the program.
    pub diagnostics_thread: Option<&'static str>,
}

impl Detection {
    pub const NONE: Self = Self {
        label: None,
        label_files: &[],
        libraries: &[],
        identify: |_, _| None,
        library_prefixes: &[],
        application: |_, _| None,
        matches_name: |_, _, _| false,
        finalizer_thread: None,
        diagnostics_thread: None,
    };

    /// Whether a library of this name may hold the runtime.
    pub fn names_library(&self, library: &Mapping) -> bool {
        let name = library.file_name();
        self.libraries.contains(&name) || self.library_prefixes.iter().any(|prefix| name.starts_with(prefix))
    }
}

type ReadVersion = Box<dyn Fn(&Process) -> Option<String>>;

/// A runtime that was recognized in a file.
pub(crate) struct Identity {
    /// Its name without the version. It must begin with one of the descriptor's titles.
    pub title: &'static str,
    pub version: Option<String>,
    /// Reads a version that the runtime fills in while it starts. It is called until it succeeds.
    pub read_version: Option<ReadVersion>,
}

impl Identity {
    pub fn new(title: &'static str, version: Option<String>) -> Self {
        Self { title, version, read_version: None }
    }
}

/// The text of `bytes`, if it looks like a version.
pub(crate) fn parse_version(bytes: &[u8]) -> Option<String> {
    let is_plain = bytes.iter().all(|byte| byte.is_ascii_alphanumeric() || b".-".contains(byte));
    (is_plain && bytes.len() <= MAX_VERSION && bytes.first()?.is_ascii_digit())
        .then(|| String::from_utf8_lossy(bytes).into())
}
