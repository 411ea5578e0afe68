//! Pushes windows to receivers. One thread encodes the windows and spools the requests, and each destination has a task
//! on the shared runtime that sends them.

mod client;
mod counters;
mod exporter;
mod grpc;
mod queue;
mod response;
mod small_file;
mod spool;
mod transport;
mod trust;

use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use memsampler_analysis::printable;
use memsampler_facts::units;
use memsampler_process::lock;
use memsampler_recording::Recording;
use rustc_hash::FxHashMap;

use crate::encode::encode;
use crate::runtime;
use crate::settings::PushSettings;
use client::Client;
pub use counters::Counters;
use exporter::Exporter;
pub use exporter::Log;
use queue::Queue;
pub use queue::memory_of;
use spool::Spool;

/// The least spool space for a destination, which the largest request must fit into.
const MIN_SPOOL_SHARE: u64 = 2 << 20;
/// How long an exit waits for a disk that hangs: to spool the last windows, and then to close the spools.
const SPOOLING_TIMEOUT: Duration = Duration::from_secs(20);
const CLOSING_TIMEOUT: Duration = Duration::from_secs(3);

type Exporters = Arc<Mutex<Vec<Arc<Exporter>>>>;

impl PushSettings {
    /// Finds what [`Pusher::configure`] would refuse in the settings and the files that they name. It writes nothing.
    pub fn check(&self) -> anyhow::Result<()> {
        self.clients().map(drop)
    }

    fn spool_share(&self) -> u64 {
        self.spool_size / self.destinations.len().max(1) as u64
    }

    /// Returns each destination's name and client.
    fn clients(&self) -> anyhow::Result<Vec<(String, Client)>> {
        let destinations = &self.destinations;
        let least = units::size(MIN_SPOOL_SHARE);
        ensure!(
            destinations.is_empty() || self.spool_share() >= MIN_SPOOL_SHARE,
            "the spool is too small; allow {least} for each destination"
        );
        let mut clients = Vec::new();
        for (index, destination) in destinations.iter().enumerate() {
            let protocol = destination.protocol;
            let url = destination.url.to_string();
            // Tenants of one receiver differ only in their secrets, which a name must not show, so they are numbered.
            let same_url =
                destinations[..index].iter().filter(|one| one.protocol == protocol && one.url.to_string() == url);
            let name = match same_url.count() {
                0 => url,
                earlier => format!("{url} ({})", earlier + 1),
            };
            let client = Client::new(destination).with_context(|| format!("cannot push to {name}"))?;
            clients.push((name, client));
        }
        Ok(clients)
    }
}

/// Sends for `timeout`, and says whether the spools were closed within `grace` after that. A thread of its own does it,
/// since each step waits for whoever is using the disk.
fn close(exporters: Vec<Arc<Exporter>>, timeout: Duration, grace: Duration) -> bool {
    let deadline = Instant::now() + timeout;
    let (alive, ended) = mpsc::channel::<()>();
    let closing = std::thread::Builder::new().name("close".into()).spawn(move || {
        for exporter in &exporters {
            exporter.reset_backoff();
        }
        for exporter in exporters {
            exporter.drain(deadline);
            exporter.stop();
        }
        drop(alive);
    });
    closing.is_ok() && ended.recv_timeout(timeout + grace) == Err(RecvTimeoutError::Disconnected)
}

/// Sends every window to every destination.
pub struct Pusher {
    log: Log,
    exporters: Exporters,
    queue: Mutex<Option<Queue>>,
}

impl Pusher {
    /// Creates a pusher, which has no destinations until it is configured.
    pub fn new(log: Log) -> Self {
        Self { log, exporters: Exporters::default(), queue: Mutex::new(None) }
    }

    fn exporters(&self) -> Vec<Arc<Exporter>> {
        lock(&self.exporters).clone()
    }

    /// Applies new settings, or changes nothing if it fails. A destination that stays keeps its spool and its counters.
    pub fn configure(&self, settings: &PushSettings) -> anyhow::Result<()> {
        let old = self.exporters();
        let mut planned = Vec::new();
        for (destination, (name, client)) in settings.destinations.iter().zip(settings.clients()?) {
            let protocol = destination.protocol;
            let context = || format!("cannot push to {name}");
            let folder =
                settings.spool_dir.join(format!("{}-{:08x}", protocol.name(), crc32fast::hash(name.as_bytes())));
            let exporter = match old.iter().find(|exporter| exporter.folder == folder) {
                Some(exporter) => exporter.clone(),
                None => Exporter::new(protocol, &name, Spool::open(&folder).with_context(context)?, self.log.clone()),
            };
            planned.push((exporter, client));
        }
        let new: Vec<_> = planned.iter().map(|(exporter, _)| exporter.clone()).collect();
        if !planned.is_empty() {
            let runtime = runtime::handle()?;
            self.start_encoding().context("cannot start a thread")?;
            // Nothing can fail from here on.
            for (exporter, client) in planned {
                exporter.configure(client, settings.spool_share(), &runtime);
            }
        }
        lock(&self.exporters).clone_from(&new);
        for removed in old.iter().filter(|one| !new.iter().any(|kept| Arc::ptr_eq(one, kept))) {
            removed.stop();
        }
        if !(new.is_empty() && old.is_empty()) {
            self.log_orphaned_spools(settings, &new);
        }
        Ok(())
    }

    fn log_orphaned_spools(&self, settings: &PushSettings, exporters: &[Arc<Exporter>]) {
        for folder in
            spool::backlogs(&settings.spool_dir).filter(|path| exporters.iter().all(|one| one.folder != *path))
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
        let exporters = self.exporters.clone();
        *queue = Some(Queue::start(move |window| {
            let exporters = lock(&exporters).clone();
            let mut encoded = FxHashMap::default();
            for exporter in exporters {
                exporter.add(encoded.entry(exporter.protocol).or_insert_with(|| encode(window, exporter.protocol)));
            }
        })?);
        Ok(())
    }

    /// Queues a window for every destination. It waits for neither the disk nor the network.
    pub fn submit(&self, window: Arc<Recording>) {
        let is_lost = lock(&self.queue).as_ref().is_some_and(|queue| !queue.offer(window));
        if is_lost {
            for exporter in self.exporters() {
                exporter.count_skipped(1);
            }
        }
    }

    /// Returns whether its thread or one of its tasks has ended before [`Pusher::finish`], which only a bug can cause.
    pub fn has_failed(&self) -> bool {
        lock(&self.queue).as_ref().is_some_and(Queue::has_failed) || self.exporters().iter().any(|one| one.has_ended())
    }

    /// Returns the counters of each destination, in the order of the settings.
    pub fn counters(&self) -> Vec<Counters> {
        self.exporters().iter().map(|exporter| exporter.counters()).collect()
    }

    /// Spools what was submitted, and sends for at most `timeout`. The rest waits on disk for the next start.
    pub fn finish(&self, timeout: Duration) {
        let Some(queue) = lock(&self.queue).take() else { return };
        let unspooled = queue.finish(SPOOLING_TIMEOUT);
        let exporters = self.exporters();
        for exporter in &exporters {
            exporter.count_skipped(unspooled);
        }
        if !close(exporters, timeout, CLOSING_TIMEOUT) {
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
    use crate::encode::Encoded;
    use crate::settings::Protocol;

    #[test]
    fn an_exit_does_not_wait_for_a_spool_that_hangs() {
        let folder = tempfile::tempdir().unwrap();
        let barrier = Arc::new(std::sync::Barrier::new(2));
        let mut spool = Spool::open(folder.path()).unwrap();
        spool.cap = 0;
        // A full spool is logged under the same lock as the disk is used, so a log that hangs stands in for the disk.
        let hang = barrier.clone();
        let exporter = Exporter::new(Protocol::Otlp, "", spool, Arc::new(move |_| _ = (hang.wait(), hang.wait())));
        std::thread::scope(|scope| {
            scope.spawn(|| exporter.add(&Encoded { bodies: vec![vec![1]; 2], ..Encoded::default() }));
            barrier.wait();
            let is_closed = close(vec![exporter.clone()], Duration::ZERO, Duration::from_millis(10));
            barrier.wait();
            assert!(!is_closed);
        });
        assert!(close(vec![exporter], Duration::ZERO, Duration::from_secs(90)));
    }
}
