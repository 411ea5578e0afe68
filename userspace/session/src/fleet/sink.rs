//! Where a fleet's results go.

use memsampler_facts::SECOND;
use memsampler_recording::Chunk;

use crate::{MemberId, Sink};

/// A quiet member still says this often how far it has got.
const HEARTBEAT: u64 = 60 * SECOND;

/// Takes the chunks of each member's recording, from its header to its end. It must not block.
pub trait FleetSink {
    /// The member's next chunk. Most intervals in which nothing changed are left out.
    fn chunk(&mut self, id: MemberId, chunk: Chunk);
    /// One line for the user.
    fn warning(&mut self, id: MemberId, message: &str);
    /// The member was never attached to, and has no chunks.
    fn failed(&mut self, id: MemberId, error: anyhow::Error);
    /// The same, but only because the process has started another program. It is worth adding again at once.
    fn replaced(&mut self, id: MemberId, error: anyhow::Error) {
        self.failed(id, error);
    }
}

pub(super) struct MemberSink<'a> {
    id: MemberId,
    written_until: &'a mut Option<u64>,
    fleet: &'a mut dyn FleetSink,
    keeps_all: bool,
}

impl<'a> MemberSink<'a> {
    pub(super) fn new(id: MemberId, written_until: &'a mut Option<u64>, fleet: &'a mut dyn FleetSink) -> Self {
        Self { id, written_until, fleet, keeps_all: false }
    }

    pub(super) fn keep_all(&mut self) {
        self.keeps_all = true;
    }
}

impl Sink for MemberSink<'_> {
    fn chunk(&mut self, chunk: Chunk) {
        if let Chunk::Interval(interval) = &chunk {
            let is_due = self.keeps_all || self.written_until.is_none_or(|time| interval.end >= time + HEARTBEAT);
            if interval.changes.is_empty() && !is_due {
                return;
            }
            *self.written_until = Some(interval.end);
        }
        self.fleet.chunk(self.id, chunk);
    }

    fn warning(&mut self, message: &str) {
        self.fleet.warning(self.id, message);
    }
}
