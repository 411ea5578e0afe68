//! Tells the user when a recording has seen enough.

use memsampler_analysis::findings::{Finding, assess};
use memsampler_analysis::{Query, ServiceView, View};
use memsampler_facts::{SECOND, units};
use memsampler_recording::{Chunk, Recording, Tables};

/// A trend is convincing after a minute. From then on the recording is also judged whenever its length has doubled.
const FIRST_TIME: u64 = 60 * SECOND;
/// The first look can prove a leak sooner than this, but its rate would be that of the few blocks sampled by then.
const SHORTEST: u64 = 4 * SECOND;
/// The copy of the recording is given up at this length, or with this many stacks. Each of many processes may have fewer.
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
        if let Chunk::Contents(look) = chunk.inner() {
            // The look is judged once the intervals have caught up with it.
            self.due_at = self.due_at.min(look.time);
        }
        if is_due {
            self.due_at = FIRST_TIME.max(2 * recording.duration);
            if let Some(line) = self.judge(&recording) {
                return Some(line);
            }
        }
        let latest = if let Chunk::Member(id, _) = chunk { recording.members.get(id)? } else { &recording };
        let stacks_each = MAX_STACKS / (recording.members.len() as u32 + 1).isqrt();
        let is_small = latest.duration < LONGEST && latest.tables.stack_node(stacks_each).is_none();
        self.recording = is_small.then_some(recording);
        None
    }

    fn judge(&self, recording: &Recording) -> Option<String> {
        match ServiceView::of(recording, &self.query).ok()? {
            Some(service) => Self::describe(&service.assessment.findings, service.sum().ok()?.tables),
            None => Self::describe(&assess(&View::new(recording, &self.query).ok()?).findings, &recording.tables),
        }
    }

    fn describe(findings: &[Finding], tables: &Tables) -> Option<String> {
        let finding = findings.first().filter(|finding| finding.is_settled(tables) && finding.observed >= SHORTEST)?;
        let place = finding.culprit.as_ref().and_then(|group| group.place(tables));
        let who = match finding.blamed(tables) {
            Some(name) => format!("{name}{}", place.map(|place| format!(" ({place})")).unwrap_or_default()),
            None => finding.subject.as_ref()?.holder.first()?.clone(),
        };
        let rate = units::size(finding.rate? as i64);
        Some(format!("seen enough: {} of {rate}/s in {who}; Ctrl-C gives the report", finding.kind.name()))
    }
}
