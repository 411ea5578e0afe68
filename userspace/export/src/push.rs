//! Pushing. One thread encodes windows and spools the requests, and each destination has a thread that sends them.

mod client;
mod counters;
mod outlet;
mod spool;
mod trust;

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, SyncSender};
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
use spool::Spool;

/// Every process's window may come at once.
const MAX_QUEUED_WINDOWS: usize = 4096;
/// The largest request must fit.
const MIN_SPOOL_SHARE: u64 = 2 << 20;
/// How long an exit waits for a disk that hangs.
const SPOOLING_PATIENCE: Duration = Duration::from_secs(20);

/// Takes one line for the user.
pub type Log = Arc<dyn Fn(&str) + Send + Sync>;
type Outlets = Arc<Mutex<Vec<Arc<Outlet>>>>;

/// The way to the thread that encodes.
struct Queue {
    windows: SyncSender<Arc<Recording>>,
    /// Disconnects when the thread ends.
    ended: Receiver<()>,
    length: Arc<AtomicU64>,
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
        let (destinations, old) = (&settings.destinations, self.outlets());
        let share = settings.spool_size / destinations.len().max(1) as u64;
        let least = units::size(MIN_SPOOL_SHARE);
        ensure!(
            destinations.is_empty() || share >= MIN_SPOOL_SHARE,
            "the spool is too small; allow {least} for each destination"
        );

        let mut planned = Vec::new();
        for (index, destination) in destinations.iter().enumerate() {
            let (protocol, url) = (destination.protocol, destination.url.to_string());
            // Tenants of one receiver differ only in their secrets.
            let twins =
                destinations[..index].iter().filter(|one| one.protocol == protocol && one.url.to_string() == url);
            let name = match twins.count() {
                0 => url,
                earlier => format!("{url} ({})", earlier + 1),
            };
            let context = || format!("cannot push to {name}");
            let client = Client::new(destination).with_context(context)?;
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
        planned.into_iter().for_each(|(outlet, client)| outlet.run_with(client, share));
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
        let ((windows, incoming), (alive, ended)) = (mpsc::sync_channel(MAX_QUEUED_WINDOWS), mpsc::channel());
        let length = Arc::new(AtomicU64::new(0));
        let (outlets, left) = (self.outlets.clone(), length.clone());
        std::thread::Builder::new().name("encode".into()).spawn(move || {
            let _alive: mpsc::Sender<()> = alive;
            for window in incoming {
                let (window, mut encoded): (Arc<Recording>, _) = (window, FxHashMap::default());
                let outlets = lock(&outlets).clone();
                for outlet in outlets {
                    outlet.add(encoded.entry(outlet.protocol).or_insert_with(|| encode(&window, outlet.protocol)));
                }
                left.fetch_sub(1, Ordering::Relaxed);
            }
        })?;
        *queue = Some(Queue { windows, ended, length });
        Ok(())
    }

    /// Waits for neither the disk nor the network.
    pub fn submit(&self, window: Arc<Recording>) {
        let is_lost = lock(&self.queue).as_ref().is_some_and(|queue| {
            queue.length.fetch_add(1, Ordering::Relaxed);
            queue.windows.try_send(window).inspect_err(|_| _ = queue.length.fetch_sub(1, Ordering::Relaxed)).is_err()
        });
        if is_lost {
            self.outlets().iter().for_each(|outlet| outlet.count_skipped(1));
        }
    }

    /// One for each destination, in their order.
    pub fn counters(&self) -> Vec<Counters> {
        self.outlets().iter().map(|outlet| outlet.counters()).collect()
    }

    /// Spools what was submitted, and sends for at most `patience`. The rest waits on disk for the next start.
    pub fn finish(&self, patience: Duration) {
        let Some(Queue { windows, ended, length }) = lock(&self.queue).take() else { return };
        drop(windows);
        let _ = ended.recv_timeout(SPOOLING_PATIENCE);
        let (outlets, deadline) = (self.outlets(), Instant::now() + patience);
        outlets.iter().for_each(|outlet| outlet.hurry());
        for outlet in outlets {
            outlet.count_skipped(length.load(Ordering::Relaxed));
            outlet.drain(deadline);
            outlet.stop();
        }
    }
}

impl Drop for Pusher {
    fn drop(&mut self) {
        self.finish(Duration::ZERO);
    }
}
