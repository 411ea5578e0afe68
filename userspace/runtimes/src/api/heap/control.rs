//! Lets another thread, such as the signal handler's, take a snapshot's streams out of the target.

use std::sync::{Arc, RwLock, RwLockReadGuard};
use std::time::Duration;

use crate::api::connections::Connections;

const STEP: Duration = Duration::from_millis(10);
/// Ten seconds. Steps are counted and not timed, since memsampler may be stopped in between.
const MAX_STEPS: u32 = 1000;

/// Shared by the snapshots of one target and whoever may have to suspend them.
#[derive(Clone, Default)]
pub struct Control {
    pub(crate) connections: Arc<Connections>,
    /// Read while a snapshot has sessions in the target.
    sessions: Arc<RwLock<()>>,
}

fn wait_for<T>(mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    (0..MAX_STEPS).find_map(|_| {
        attempt().or_else(|| {
            std::thread::sleep(STEP);
            None
        })
    })
}

impl Control {
    /// Leaves nothing in the target that needs a running memsampler.
    ///
    /// A snapshot that is under way gets ten seconds to end first. Its collection cannot be called off, and closing a
    /// session in the middle forces another.
    pub fn suspend(&self) {
        let _no_sessions = wait_for(|| self.sessions.try_write().ok());
        self.cancel();
    }

    /// Closes every connection at once. What has arrived of a snapshot is kept.
    pub fn cancel(&self) {
        self.connections.close();
    }

    /// Allows snapshots and dumps again.
    pub fn resume(&self) {
        self.connections.open();
    }

    /// Waits out a suspension, and holds off the next for a while.
    pub(crate) fn enter(&self) -> Option<RwLockReadGuard<'_, ()>> {
        wait_for(|| self.sessions.try_read().ok().filter(|_| self.connections.generation().is_some()))
    }
}
