//! `memsampler explain`.

use std::sync::Arc;

use anyhow::Result;
use memsampler_recording::{Chunk, Recording};
use memsampler_session::{Hold, Sink};
use memsampler_views::{Format, Query};

use crate::args::{ExplainArgs, Rundown};
use crate::signals::Interruption;
use crate::{console, report};

struct Snapshot(Recording);

impl Sink for Snapshot {
    fn chunk(&mut self, chunk: Chunk) {
        self.0.add(chunk).unwrap_or_else(|error| self.warning(error));
    }

    fn warning(&mut self, message: &str) {
        console::say(&format!("warning: {message}"));
    }
}

pub fn run(args: &ExplainArgs) -> Result<()> {
    let format = args.format.unwrap_or(Format::Text);
    report::check_stdout(format)?;
    let process = Arc::new(memsampler_process::find(&args.pid)?);
    let hold = Arc::new(Hold::default());
    let interruption = Interruption::watch(hold.clone())?;
    let mut snapshot = Snapshot(Recording::default());
    let is_interrupted = || interruption.is_requested();
    memsampler_session::explain(&process, args.rundown == Rundown::Auto, hold, is_interrupted, &mut snapshot)?;
    report::write(&snapshot.0, &Query::default(), format, None)
}
