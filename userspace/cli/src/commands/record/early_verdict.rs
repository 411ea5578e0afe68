//! Tells the user when a recording has seen enough.

use memsampler_analysis::findings::assess;
use memsampler_analysis::{Query, View};
use memsampler_facts::{SECOND, units};
use memsampler_recording::{Chunk, Recording};

/// A trend is convincing after a minute. From then on the recording is also judged whenever its length has doubled.
const FIRST_TIME: u64 = 60 * SECOND;
/// The copy of the recording is given up at this length, or with this many stacks.
const LONGEST: u64 = 1000 * SECOND;
const MAX_STACKS: u32 = 200_000;

/// Judges a copy of the recording as it grows.
pub(super) struct EarlyVerdict {
    /// It is `None` once there is nothing more to say.
    recording: Option<Recording>,
    query: Query,
    due_at: u64,
}

impl EarlyVerdict {
    pub(super) fn new(query: Query) -> Self {
        Self { recording: Some(Recording::default()), query, due_at: FIRST_TIME }
    }

    /// Gives a line for the user, once, when the first finding is settled.
    pub(super) fn add(&mut self, chunk: &Chunk) -> Option<String> {
        let mut recording = self.recording.take()?;
        recording.add(chunk.clone()).ok()?;
        let is_due = recording.duration >= self.due_at;
        if let Chunk::Contents(look) = chunk {
            // The look is judged once the intervals have caught up with it.
            self.due_at = self.due_at.min(look.time);
        }
        if is_due {
            self.due_at = FIRST_TIME.max(2 * recording.duration);
            if let Some(line) = self.judge(&recording) {
                return Some(line);
            }
        }
        let is_small = recording.duration < LONGEST && recording.tables.stack_node(MAX_STACKS).is_none();
        self.recording = is_small.then_some(recording);
        None
    }

    fn judge(&self, recording: &Recording) -> Option<String> {
        let view = View::new(recording, &self.query).ok()?;
        let findings = assess(&view).findings;
        let finding = findings.first().filter(|finding| finding.is_settled(&recording.tables))?;
        let place = finding.culprit.as_ref().and_then(|group| group.place(&recording.tables));
        let who = match finding.blamed(&recording.tables) {
            Some(name) => format!("{name}{}", place.map(|place| format!(" ({place})")).unwrap_or_default()),
            None => finding.subject.as_ref()?.holder.first()?.clone(),
        };
        let rate = units::size(finding.rate? as i64);
        Some(format!("seen enough: {} of {rate}/s in {who}; Ctrl-C gives the report", finding.kind.name()))
    }
}
