//! What the agent's loop and the discovery thread tell each other.

use std::sync::Arc;

use memsampler_process::Process;
use memsampler_recording::schema::Label;

use crate::settings::Selection;

/// A message to the discovery thread.
pub(crate) enum Command {
    /// The settings were reloaded.
    Select(Selection),
    /// The followed process with this pid may have become another program.
    Review(u32),
    /// The process is no longer followed.
    Ended(u32),
    /// The process could not be followed.
    Failed(u32),
}

/// A message from the discovery thread.
pub(crate) enum DiscoveryEvent {
    /// This process is to be followed, with these labels.
    Found(Arc<Process>, Vec<Label>),
    /// The labels of a followed process have changed.
    Relabelled(u32, Vec<Label>),
    /// A followed process no longer matches, or no longer fits under the cap.
    Unwanted(u32),
    /// This many more processes were turned away at the cap.
    Refused(u64),
}
