//! Pushing. One thread encodes windows and spools the requests, and each destination has a thread that sends them.

mod client;
mod counters;
mod outlet;
mod queue;
mod spool;
mod trust;

use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use memsampler_recording::Recording;
use memsampler_views::{printable, units};
use rustc_hash::FxHashMap;

use crate::encode::encode;
use crate::{PushSettings, lock};
use client::Client;
pub use counters::Counters;
use outlet::Outlet;
use queue::Queue;
pub use queue::memory_of;
use spool::Spool;

/// The largest request must fit.
const MIN_SPOOL_SHARE: u64 = 2 << 20;
/// How long an exit waits for a disk that hangs: to spool the last windows, and then to close the spools.
const SPOOLING_PATIENCE: Duration = Duration::from_secs(20);
const CLOSING_PATIENCE: Duration = Duration::from_secs(3);

/// Takes one line for the user.
pub type Log = Arc<dyn Fn(&str) + Send + Sync>;
type Outlets = Arc<Mutex<Vec<Arc<Outlet>>>>;

impl PushSettings {
    /// Finds what [`Pusher::configure`] would refuse in the settings and the files that they name. It writes nothing.
    pub fn check(&self) -> anyhow::Result<()> {
        self.clients().map(drop)
    }

    fn share(&self) -> u64 {
        self.spool_size / self.destinations.len().max(1) as u64
    }

    /// Each destination's name and client.
    fn clients(&self) -> anyhow::Result<Vec<(String, Client)>> {
        let destinations = &self.destinations;
        let least = units::size(MIN_SPOOL_SHARE);
        ensure!(
            destinations.is_empty() || self.share() >= MIN_SPOOL_SHARE,
            "the spool is too small; allow {least} for each destination"
        );
        let mut clients = Vec::new();
        for (index, destination) in destinations.iter().enumerate() {
            let protocol = destination.protocol;
            let url = destination.url.to_string();
            // Tenants of one receiver differ only in their secrets.
            let twins =
                destinations[..index].iter().filter(|one| one.protocol == protocol && one.url.to_string() == url);
            let name = match twins.count() {
                0 => url,
                earlier => format!("{url} ({})", earlier + 1),
            };
            let client = Client::new(destination).with_context(|| format!("cannot push to {name}"))?;
            clients.push((name, client));
        }
        Ok(clients)
    }
}

/// Sends for `patience`, and says whether the spools were closed within `grace` after that. A thread of its own does it,
/// since each step waits for whoever is using the disk.
fn close(outlets: Vec<Arc<Outlet>>, patience: Duration, grace: Duration) -> bool {
    let deadline = Instant::now() + patience;
    let (alive, ended) = mpsc::channel::<()>();
    let closing = std::thread::Builder::new().name("close".into()).spawn(move || {
        outlets.iter().for_each(|outlet| outlet.hurry());
        for outlet in outlets {
            outlet.drain(deadline);
            outlet.stop();
        }
        drop(alive);
    });
    closing.is_ok() && ended.recv_timeout(patience + grace) == Err(RecvTimeoutError::Disconnected)
}

/// Sends every window to every destination.
pub struct Pusher {
    log: Log,
    outlets: Outlets,
    queue: Mutex<Option<Queue>>,
}

impl Pusher {
    /// It has no destinations until it is configured.
    pub fn new(log: Log) -> Self {
        Self { log, outlets: Outlets::default(), queue: Mutex::new(None) }
    }

    fn outlets(&self) -> Vec<Arc<Outlet>> {
        lock(&self.outlets).clone()
    }

    /// Changes the settings, or on an error nothing. A destination that stays keeps its spool and its counters.
    pub fn configure(&self, settings: &PushSettings) -> anyhow::Result<()> {
        let old = self.outlets();
        let mut planned = Vec::new();
        for (destination, (name, client)) in settings.destinations.iter().zip(settings.clients()?) {
            let protocol = destination.protocol;
            let context = || format!("cannot push to {name}");
            let folder =
                settings.spool_dir.join(format!("{}-{:08x}", protocol.name(), crc32fast::hash(name.as_bytes())));
            let outlet = match old.iter().find(|outlet| outlet.folder == folder) {
                Some(outlet) => outlet.clone(),
                None => Outlet::new(protocol, &name, Spool::open(&folder).with_context(context)?, self.log.clone()),
            };
            planned.push((outlet, client));
        }
        if !planned.is_empty() {
            self.start_encoding().context("cannot start a thread")?;
        }

        let new: Vec<_> = planned.iter().map(|(outlet, _)| outlet.clone()).collect();
        planned.into_iter().for_each(|(outlet, client)| outlet.run_with(client, settings.share()));
        lock(&self.outlets).clone_from(&new);
        old.iter().filter(|one| !new.iter().any(|kept| Arc::ptr_eq(one, kept))).for_each(|outlet| outlet.stop());
        if !(new.is_empty() && old.is_empty()) {
            self.mention_orphans(settings, &new);
        }
        Ok(())
    }

    fn mention_orphans(&self, settings: &PushSettings, outlets: &[Arc<Outlet>]) {
        for folder in spool::backlogs(&settings.spool_dir).filter(|path| outlets.iter().all(|one| one.folder != *path))
        {
            let path = folder.to_string_lossy();
            let path = printable(&path);
            (self.log)(&format!(
                "{path} holds requests for a destination that is not set; set it again, or delete them"
            ));
        }
    }

    fn start_encoding(&self) -> std::io::Result<()> {
        let mut queue = lock(&self.queue);
        if queue.is_some() {
            return Ok(());
        }
        let outlets = self.outlets.clone();
        *queue = Some(Queue::start(move |window| {
            let outlets = lock(&outlets).clone();
            let mut encoded = FxHashMap::default();
            for outlet in outlets {
                outlet.add(encoded.entry(outlet.protocol).or_insert_with(|| encode(window, outlet.protocol)));
            }
        })?);
        Ok(())
    }

    /// Waits for neither the disk nor the network.
    pub fn submit(&self, window: Arc<Recording>) {
        let is_lost = lock(&self.queue).as_ref().is_some_and(|queue| !queue.offer(window));
        if is_lost {
            self.outlets().iter().for_each(|outlet| outlet.count_skipped(1));
        }
    }

    /// Whether one of its threads has ended before [`Pusher::finish`], which only a bug can cause.
    pub fn has_failed(&self) -> bool {
        lock(&self.queue).as_ref().is_some_and(Queue::has_failed) || self.outlets().iter().any(|one| one.has_ended())
    }

    /// One for each destination, in their order.
    pub fn counters(&self) -> Vec<Counters> {
        self.outlets().iter().map(|outlet| outlet.counters()).collect()
    }

    /// Spools what was submitted, and sends for at most `patience`. The rest waits on disk for the next start.
    pub fn finish(&self, patience: Duration) {
        let Some(queue) = lock(&self.queue).take() else { return };
        let unspooled = queue.finish(SPOOLING_PATIENCE);
        let outlets = self.outlets();
        outlets.iter().for_each(|outlet| outlet.count_skipped(unspooled));
        if !close(outlets, patience, CLOSING_PATIENCE) {
            (self.log)("warning: the spool does not answer, so requests that wait in memory are lost");
        }
    }
}

impl Drop for Pusher {
    fn drop(&mut self) {
        self.finish(Duration::ZERO);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Protocol;
    use crate::encode::Encoded;

    #[test]
    fn an_exit_does_not_wait_for_a_spool_that_hangs() {
        let folder = tempfile::tempdir().unwrap();
        let barrier = Arc::new(std::sync::Barrier::new(2));
        let mut spool = Spool::open(folder.path()).unwrap();
        spool.cap = 0;
        // A full spool is logged under the lock that the disk is used under, so a log that hangs stands in for the disk.
        let hang = barrier.clone();
        let outlet = Outlet::new(Protocol::Otlp, "", spool, Arc::new(move |_| _ = (hang.wait(), hang.wait())));
        std::thread::scope(|scope| {
            scope.spawn(|| outlet.add(&Encoded { bodies: vec![vec![1]; 2], ..Encoded::default() }));
            barrier.wait();
            let is_closed = close(vec![outlet.clone()], Duration::ZERO, Duration::from_millis(10));
            barrier.wait();
            assert!(!is_closed);
        });
        assert!(close(vec![outlet], Duration::ZERO, Duration::from_secs(90)));
    }
}
