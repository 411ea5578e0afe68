//! Where recordings go.

use memsampler_recording::schema::Event;
use memsampler_recording::{Chunk, Recording};

/// Tells one followed process from every other, even one that had the same pid.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct MemberId(pub(crate) u64);

/// One call that acquired memory, for a sink that prints each as it happens.
#[derive(Debug, Clone)]
pub struct TracedCall {
    /// Nanoseconds since the attach.
    pub time: u64,
    /// The thread.
    pub tid: u32,
    /// Its name.
    pub thread_name: String,
    /// The system call or allocator function.
    pub function: &'static str,
    /// The bytes that it asked for.
    pub bytes: u64,
    /// Its stack, which an earlier chunk has defined.
    pub stack: u32,
}

/// Takes the recording of one process, with those of the rest of its service inside it.
pub trait Sink {
    /// The next chunk of the recording.
    fn chunk(&mut self, chunk: Chunk);
    /// One line for the user.
    fn warning(&mut self, message: &str);
    /// One line for the user that is no warning.
    fn message(&mut self, message: &str) {
        self.warning(message);
    }
    /// How far a look at the heaps has come, from 0 to 1, while the user waits for it. `None` follows at its end.
    fn looking(&mut self, _fraction: Option<f64>) {}
    /// Called only when lifetimes are not followed.
    fn call(&mut self, _call: TracedCall) {}
    /// Whether the program's events go to [`Self::event`] as they happen, and not into the timeline.
    fn is_tracing(&self) -> bool {
        false
    }
    /// One event, whose stack and labels an earlier chunk has defined.
    fn event(&mut self, _event: Event) {}
}

impl Sink for Recording {
    fn chunk(&mut self, chunk: Chunk) {
        if let Err(error) = self.add(chunk) {
            self.damage = Some(error.to_owned());
        }
    }

    /// The recording keeps its warnings by itself.
    fn warning(&mut self, _message: &str) {}
}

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

/// Gives each member of a fleet its sink.
pub(crate) trait SinkRouter {
    fn sink_for(&mut self, id: MemberId) -> &mut dyn Sink;
}

/// The router for a [`FleetSink`], which is told the member of each chunk.
pub(crate) struct TaggingSink<'a> {
    id: MemberId,
    sink: &'a mut dyn FleetSink,
}

impl<'a> TaggingSink<'a> {
    pub(crate) fn new(sink: &'a mut dyn FleetSink) -> Self {
        Self { id: MemberId::default(), sink }
    }
}

impl SinkRouter for TaggingSink<'_> {
    fn sink_for(&mut self, id: MemberId) -> &mut dyn Sink {
        self.id = id;
        self
    }
}

impl Sink for TaggingSink<'_> {
    fn chunk(&mut self, chunk: Chunk) {
        self.sink.chunk(self.id, chunk);
    }

    fn warning(&mut self, message: &str) {
        self.sink.warning(self.id, message);
    }
}
