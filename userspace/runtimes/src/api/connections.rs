//! Closes every connection to the target at once, whatever the threads that use them are waiting for.

use std::sync::{Mutex, Weak};

use memsampler_process::lock;

pub(crate) trait Close: Send + Sync {
    /// Never waits for the target.
    fn close(&self);
}

/// The open connections to one target. While the set is closed, no new connection may be used.
#[derive(Default)]
pub(crate) struct Connections(Mutex<State>);

#[derive(Default)]
struct State {
    is_closed: bool,
    closings: u64,
    connections: Vec<Weak<dyn Close>>,
}

impl Connections {
    /// Adds a new connection to the set, and says whether it may be used.
    pub fn register(&self, connection: Weak<dyn Close>) -> bool {
        let mut state = lock(&self.0);
        state.connections.retain(|connection| connection.strong_count() > 0);
        state.connections.push(connection);
        !state.is_closed
    }

    pub fn close(&self) {
        let mut state = lock(&self.0);
        state.is_closed = true;
        state.closings += 1;
        state.connections.drain(..).filter_map(|connection| connection.upgrade()).for_each(|open| open.close());
    }

    pub fn open(&self) {
        lock(&self.0).is_closed = false;
    }

    /// Gives `None` while the set is closed, and a new number each time that it reopens. A user that sees the number
    /// change knows that its connections are gone.
    pub fn generation(&self) -> Option<u64> {
        let state = lock(&self.0);
        (!state.is_closed).then_some(state.closings)
    }
}
