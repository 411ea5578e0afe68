//! One EventPipe session, and the thread that drains it. The runtime gives up on a stream that is not read.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;
use std::time::Duration;

use super::commands::{self, STOP_TRACING, Tracing};
use super::ipc::{Client, Connection, Error};
use crate::api::clock::Clock;
use crate::api::connections::Close;
use crate::dotnet::nettrace::{self, Event, Reader};

/// The runtime sends a batch every 100 ms, so a pause of this length is the end of one.
const QUIET: Duration = Duration::from_millis(10);

/// Turns a session's events into facts, on the session's thread. It must never wait.
pub(super) trait Handler: Send + 'static {
    /// `time` is on our clock.
    fn event(&mut self, event: &Event, time: u64, pointer_size: usize);

    /// Called when everything older than the events so far has arrived.
    fn caught_up(&mut self) {}

    fn lost(&mut self, events: u64);
}

pub(super) struct Session {
    client: Client,
    id: u64,
    connection: Arc<Connection>,
    /// The connection of the stop command, which is kept open so that the runtime can write its reply.
    stop_request: Option<Arc<Connection>>,
    outcome: Arc<OnceLock<Result<(), nettrace::Error>>>,
    thread: Option<JoinHandle<()>>,
}

impl Session {
    pub fn start(client: &Client, tracing: &Tracing, clock: Clock, mut handler: impl Handler) -> Result<Self, Error> {
        let (id, connection) = commands::collect_tracing(client, tracing)?;
        // Without a stop command, the runtime would keep a closed session until its next event, which may never come.
        connection.set_closing_command(client, STOP_TRACING, &id.to_le_bytes())?;
        let mut session =
            Self { client: client.clone(), id, connection, stop_request: None, outcome: Arc::default(), thread: None };
        let connection = Arc::clone(&session.connection);
        let outcome = Arc::clone(&session.outcome);
        session.thread = Some(std::thread::Builder::new().name("eventpipe".into()).spawn(move || {
            // The runtime ends a session whose stream is not read in time.
            memsampler_process::raise_priority();
            let result = catch_panic(|| drain(&connection, clock, &mut handler)).and_then(|result| result);
            if result.as_ref().err().is_none_or(is_hang_up) {
                // The session is over, so it must not be stopped again: its id is an address, which the runtime may
                // reuse for another tool's session.
                connection.cancel_closing_command();
            }
            connection.close();
            let last = catch_panic(|| handler.caught_up());
            outcome.get_or_init(|| result.and(last));
        })?);
        Ok(session)
    }

    /// Asks the runtime to send what is left, and any rundown. The stream ends when it has.
    pub fn stop(&mut self) {
        if self.connection.cancel_closing_command() {
            self.stop_request = self.client.send(STOP_TRACING, &self.id.to_le_bytes()).ok();
            if self.stop_request.is_none() {
                self.close();
            }
        }
    }

    /// Ends the stream after what has already been sent.
    pub fn close(&self) {
        self.connection.close();
    }

    /// `Some` once the handler has had the last event.
    pub fn outcome(&self) -> Option<&Result<(), nettrace::Error>> {
        self.outcome.get()
    }

    /// Returns when the stream has ended. Closing the target's connections ends it.
    pub fn wait(&mut self) {
        if self.thread.take().is_some_and(|thread| thread.join().is_err()) {
            self.close();
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.close();
        self.wait();
    }
}

/// Whether the stream merely ended early, as it does when the target is killed.
pub(super) fn is_hang_up(error: &nettrace::Error) -> bool {
    matches!(error.kind, nettrace::ErrorKind::Truncated | nettrace::ErrorKind::Io(_))
}

/// Turns a panic into a stream error, so that it ends the session and does not leave the stream open.
fn catch_panic<T>(work: impl FnOnce() -> T) -> Result<T, nettrace::Error> {
    let kind = nettrace::ErrorKind::Damaged("stream, or a bug in memsampler,");
    catch_unwind(AssertUnwindSafe(work)).map_err(|_| nettrace::Error { offset: 0, kind })
}

fn drain(connection: &Connection, clock: Clock, handler: &mut impl Handler) -> Result<(), nettrace::Error> {
    let mut reader = Reader::new(connection.stream())?;
    let trace = reader.trace();
    let mut lost = 0;
    while reader.next_block()? {
        while let Some(event) = reader.next_event()? {
            handler.event(&event, clock.convert(event.timestamp, trace.ticks_per_second), trace.pointer_size);
        }
        if reader.lost_events() > lost {
            handler.lost(reader.lost_events() - lost);
            lost = reader.lost_events();
        }
        if !connection.wait_for_data(QUIET) {
            handler.caught_up();
        }
    }
    Ok(())
}
