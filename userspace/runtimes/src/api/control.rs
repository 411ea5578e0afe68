//! What a runtime does when it is asked to, apart from reporting facts and walking its heap.

use memsampler_process::Process;

pub(crate) struct Control {
    /// Has the runtime load the library at a path inside the process. It returns whether there was a runtime to ask.
    pub load_library: fn(&Process, &str) -> bool,
    /// An environment variable, with its value, that makes the runtime wait at its start until memsampler has attached.
    pub wait_variable: Option<(&'static str, &'static str)>,
    /// Whether the program that was launched will itself obey `wait_variable`.
    pub will_wait: fn(&Process) -> bool,
    /// Takes the name under which the runtime was identified, and gives what memsampler speaks to it through.
    pub channel: fn(&str) -> Option<&'static str>,
}

impl Control {
    pub const NONE: Self =
        Self { load_library: |_, _| false, wait_variable: None, will_wait: |_| false, channel: |_| None };
}
