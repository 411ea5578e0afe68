//! One destination: its spool, and the task that sends what is in it.

use std::path::PathBuf;
use std::sync::{Arc, Condvar, Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use memsampler_process::lock;
use rustc_hash::FxHashMap;
use tokio::runtime::Handle;
use tokio::sync::Notify;
use tokio::task::JoinHandle;

use super::client::{Client, Failure, Outcome};
use super::counters::Counters;
use super::spool::Spool;
use crate::encode::Encoded;
use crate::runtime::unblock;
use crate::settings::Protocol;

const FIRST_BACKOFF: Duration = Duration::from_millis(250);
const MAX_BACKOFF: Duration = Duration::from_secs(60);
const MAX_RETRY_AFTER: Duration = Duration::from_secs(15 * 60);
/// The least time between two lines of the log on the same topic.
const LOG_INTERVAL: Duration = Duration::from_secs(5 * 60);

/// A function that takes one line for the user.
pub type Log = Arc<dyn Fn(&str) + Send + Sync>;

struct State {
    spool: Spool,
    client: Option<Arc<Client>>,
    /// The end of our own backoff, which a reload or an exit cuts short.
    backoff_until: Instant,
    /// The end of the pause that the receiver asked for, which nothing cuts short.
    retry_after_until: Instant,
    /// How many attempts have failed in a row.
    failures: u32,
    /// Whether a failure was logged, so that the recovery is logged too.
    has_logged_failure: bool,
    /// The number of the first request to try.
    cursor: u64,
    is_stopped: bool,
}

/// What the sending task does next.
enum Step {
    Send {
        number: u64,
        body: Vec<u8>,
        client: Arc<Client>,
    },
    /// Wait until the state changes, but no longer than this.
    Pause(Duration),
    /// Wait until the state changes.
    Idle,
    Stop,
}

/// Spools and sends the requests for one destination.
pub(super) struct Exporter {
    pub(super) protocol: Protocol,
    pub(super) folder: PathBuf,
    /// This lock is held while the disk is used, but never while the network is. The runtime's thread must not take it.
    state: Mutex<State>,
    /// Tells [`Exporter::drain`] that the state has changed.
    changed: Condvar,
    /// Tells the sending task the same.
    wake_sender: Notify,
    sender: OnceLock<JoinHandle<()>>,
    counters: Mutex<Counters>,
    last_logged: Mutex<FxHashMap<&'static str, Instant>>,
    log_prefix: String,
    log: Log,
}

impl Exporter {
    pub(super) fn new(protocol: Protocol, name: &str, spool: Spool, log: Log) -> Arc<Self> {
        let now = Instant::now();
        Arc::new(Self {
            protocol,
            folder: spool.folder.clone(),
            state: Mutex::new(State {
                spool,
                client: None,
                backoff_until: now,
                retry_after_until: now,
                failures: 0,
                has_logged_failure: false,
                cursor: 0,
                is_stopped: false,
            }),
            changed: Condvar::new(),
            wake_sender: Notify::new(),
            sender: OnceLock::new(),
            counters: Mutex::new(Counters::new(protocol, name)),
            last_logged: Mutex::default(),
            log_prefix: format!("{} {name}", protocol.name()),
            log,
        })
    }

    /// Logs `text` unless its topic was logged recently, and returns whether it did.
    fn log_throttled(&self, topic: &'static str, text: &str) -> bool {
        let mut last_logged = lock(&self.last_logged);
        let is_due = last_logged.get(topic).is_none_or(|time| time.elapsed() >= LOG_INTERVAL);
        if is_due {
            last_logged.insert(topic, Instant::now());
            drop(last_logged);
            (self.log)(&format!("{}: {text}", self.log_prefix));
        }
        is_due
    }

    /// Updates the counters and wakes whoever waits. Every change of the state must end with this.
    fn publish(&self, state: &State, count: impl FnOnce(&mut Counters)) {
        let mut counters = lock(&self.counters);
        count(&mut counters);
        (counters.waiting, counters.spool_bytes) = state.spool.size();
        self.changed.notify_all();
        self.wake_sender.notify_one();
    }

    fn count_dropped(&self, state: &State, dropped: u64) {
        if dropped > 0 {
            let text = "the spool is full, so the oldest requests are dropped; free the disk or raise --spool-size";
            self.log_throttled("dropped", text);
        }
        self.publish(state, |counters| counters.dropped += dropped);
    }

    pub(super) fn count_skipped(&self, windows: u64) {
        lock(&self.counters).skipped_windows += windows;
        if windows > 0 {
            let text = "windows come faster than they are spooled, so some are skipped; raise --interval";
            self.log_throttled("skipped", text);
        }
    }

    pub(super) fn counters(&self) -> Counters {
        lock(&self.counters).clone()
    }

    pub(super) fn has_ended(&self) -> bool {
        self.sender.get().is_some_and(JoinHandle::is_finished)
    }

    /// Starts to send, or goes on with new settings.
    pub(super) fn configure(self: &Arc<Self>, client: Client, spool_cap: u64, runtime: &Handle) {
        lock(&self.last_logged).clear();
        if client.is_exposed() {
            self.log_throttled("exposed", "its credentials cross the network unencrypted; use https://");
        }
        let mut state = lock(&self.state);
        state.client = Some(Arc::new(client));
        state.spool.cap = spool_cap;
        state.backoff_until = Instant::now();
        let dropped = state.spool.evict_to_fit(0);
        self.count_dropped(&state, dropped);
        self.sender.get_or_init(|| runtime.spawn(self.clone().send_all()));
    }

    pub(super) fn add(&self, encoded: &Encoded) {
        let mut state = lock(&self.state);
        if state.is_stopped {
            return;
        }
        for body in &encoded.bodies {
            let (dropped, written) = state.spool.add(body);
            if let Err(error) = written {
                let folder = self.folder.display();
                let text = format!("cannot write to {folder}: {error}; requests wait in memory, as far as they fit");
                self.log_throttled("disk", &text);
                lock(&self.counters).disk_errors += 1;
            }
            self.count_dropped(&state, dropped);
        }
        if encoded.oversized_samples + encoded.excess_labels > 0 {
            self.log_throttled("limits", "some labels or samples are beyond the receiver's limits, and are left out");
        }
        self.publish(&state, |counters| {
            counters.oversized_samples += encoded.oversized_samples;
            counters.excess_labels += encoded.excess_labels;
        });
    }

    async fn send_all(self: Arc<Self>) {
        loop {
            let exporter = self.clone();
            match unblock(move || exporter.next_step()).await {
                Step::Send { number, body, client } => {
                    let bytes = body.len() as u64;
                    let outcome = client.post(body).await;
                    let exporter = self.clone();
                    unblock(move || exporter.record_outcome(number, bytes, outcome)).await;
                }
                Step::Pause(pause) => _ = tokio::time::timeout(pause, self.wake_sender.notified()).await,
                Step::Idle => self.wake_sender.notified().await,
                Step::Stop => return,
            }
        }
    }

    /// Reads the next request from the spool, if it is time to send one.
    fn next_step(&self) -> Step {
        let mut state = lock(&self.state);
        while !state.is_stopped {
            let pause = state.backoff_until.max(state.retry_after_until).saturating_duration_since(Instant::now());
            if !pause.is_zero() {
                return Step::Pause(pause);
            }
            let Some(client) = state.client.clone() else { return Step::Idle };
            match state.spool.peek(state.cursor) {
                None => return Step::Idle,
                Some((number, Ok(Some(body)))) => {
                    state.spool.in_flight = Some(number);
                    return Step::Send { number, body, client };
                }
                Some((number, Ok(None))) => {
                    state.spool.remove(number);
                    self.log_throttled("damaged", "a request in the spool is damaged or gone, and is skipped");
                    self.publish(&state, |counters| counters.damaged += 1);
                }
                Some((number, Err(error))) => {
                    let reason = format!("cannot read the spool: {error}");
                    self.back_off(&mut state, number, Failure { reason, retry_after: None, is_request_specific: true });
                }
            }
        }
        Step::Stop
    }

    fn record_outcome(&self, number: u64, bytes: u64, outcome: Outcome) {
        let mut state = lock(&self.state);
        state.spool.in_flight = None;
        match outcome {
            Outcome::Sent => {
                state.spool.remove(number);
                state.failures = 0;
                if std::mem::take(&mut state.has_logged_failure) {
                    (self.log)(&format!("{}: it works again", self.log_prefix));
                }
                self.publish(&state, |counters| {
                    counters.sent += 1;
                    counters.sent_bytes += bytes;
                    counters.problem = None;
                });
            }
            Outcome::Refused(reason) => {
                state.spool.remove(number);
                state.failures = 0;
                self.log_throttled("refused", &format!("a request was refused, and is dropped: {reason}"));
                self.publish(&state, |counters| {
                    counters.refused += 1;
                    counters.problem = Some(reason);
                });
            }
            Outcome::Failed(failure) => self.back_off(&mut state, number, failure),
        }
    }

    fn back_off(&self, state: &mut State, number: u64, failure: Failure) {
        let longest = FIRST_BACKOFF.saturating_mul(1 << state.failures.min(16)).min(MAX_BACKOFF);
        // The pause is random, so that the agents of many hosts do not all come back at once.
        state.backoff_until = Instant::now() + longest.mul_f64(0.5 + fastrand::f64() / 2.0);
        state.retry_after_until = Instant::now() + failure.retry_after.unwrap_or_default().min(MAX_RETRY_AFTER);
        state.failures = state.failures.saturating_add(1);
        state.cursor = if failure.is_request_specific { number + 1 } else { 0 };
        let text = format!("{}. Requests wait in the spool", failure.reason);
        state.has_logged_failure |= self.log_throttled("failed", &text);
        self.publish(state, |counters| {
            counters.retries += 1;
            counters.problem = Some(failure.reason);
        });
    }

    /// Allows one more attempt at once.
    pub(super) fn reset_backoff(&self) {
        let mut state = lock(&self.state);
        state.backoff_until = Instant::now();
        state.failures = 0;
        self.publish(&state, |_| {});
    }

    /// Waits until everything is sent, an attempt fails, or the deadline has passed.
    pub(super) fn drain(&self, deadline: Instant) {
        let mut state = lock(&self.state);
        while state.spool.size().0 > 0 && state.failures == 0 && Instant::now().max(state.retry_after_until) < deadline
        {
            let remaining = deadline.saturating_duration_since(Instant::now());
            state = self.changed.wait_timeout(state, remaining).unwrap_or_else(PoisonError::into_inner).0;
        }
    }

    pub(super) fn stop(&self) {
        let mut state = lock(&self.state);
        state.is_stopped = true;
        let lost = state.spool.close();
        self.count_dropped(&state, lost);
    }
}
