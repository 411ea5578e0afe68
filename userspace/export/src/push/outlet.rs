//! One destination: its spool, and the thread that empties it.

use std::path::PathBuf;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::client::{Client, Failure, Outcome};
use super::spool::Spool;
use super::{Counters, Log};
use crate::encode::Encoded;
use crate::{Protocol, lock};

const FIRST_BACKOFF: Duration = Duration::from_millis(250);
const MAX_BACKOFF: Duration = Duration::from_secs(60);
const MAX_RETRY_AFTER: Duration = Duration::from_secs(15 * 60);
/// The time between two lines on the same topic.
const QUIET: Duration = Duration::from_secs(5 * 60);

struct State {
    spool: Spool,
    client: Option<Arc<Client>>,
    /// The end of our own backoff, which a reload or an exit cuts short.
    backoff_until: Instant,
    /// The end of the pause that the receiver asked for, which nothing does.
    asked_until: Instant,
    /// Attempts that failed in a row.
    failures: u32,
    /// Whether the user has been told of them.
    has_complained: bool,
    /// The number of the first request to try.
    cursor: u64,
    is_stopped: bool,
}

pub(super) struct Outlet {
    pub(super) protocol: Protocol,
    pub(super) folder: PathBuf,
    /// Held while the disk is used, but never while the network is.
    state: Mutex<State>,
    changed: Condvar,
    sender: OnceLock<JoinHandle<()>>,
    counters: Mutex<Counters>,
    last_said: Mutex<FxHashMap<&'static str, Instant>>,
    title: String,
    log: Log,
}

impl Outlet {
    pub(super) fn new(protocol: Protocol, name: &str, spool: Spool, log: Log) -> Arc<Self> {
        let now = Instant::now();
        let folder = spool.folder.clone();
        let (client, failures, has_complained, cursor, is_stopped) = Default::default();
        let state =
            State { spool, client, backoff_until: now, asked_until: now, failures, has_complained, cursor, is_stopped };
        Arc::new(Self {
            protocol,
            folder,
            state: Mutex::new(state),
            changed: Condvar::new(),
            sender: OnceLock::new(),
            counters: Mutex::new(Counters::new(protocol, name)),
            last_said: Mutex::default(),
            title: format!("{} {name}", protocol.name()),
            log,
        })
    }

    /// Gives whether it was said.
    fn say(&self, topic: &'static str, text: &str) -> bool {
        let mut last_said = lock(&self.last_said);
        let is_due = last_said.get(topic).is_none_or(|time| time.elapsed() >= QUIET);
        if is_due {
            last_said.insert(topic, Instant::now());
            drop(last_said);
            (self.log)(&format!("{}: {text}", self.title));
        }
        is_due
    }

    /// Ends every change of the state.
    fn publish(&self, state: &State, count: impl FnOnce(&mut Counters)) {
        let mut counters = lock(&self.counters);
        count(&mut counters);
        (counters.waiting, counters.spool_bytes) = state.spool.size();
        self.changed.notify_all();
    }

    fn count_dropped(&self, state: &State, dropped: u64) {
        if dropped > 0 {
            self.say(
                "dropped",
                "the spool is full, so the oldest requests are dropped; free the disk or raise --spool-size",
            );
        }
        self.publish(state, |counters| counters.dropped += dropped);
    }

    pub(super) fn count_skipped(&self, windows: u64) {
        lock(&self.counters).skipped_windows += windows;
        if windows > 0 {
            self.say("skipped", "windows come faster than they are spooled, so some are skipped; raise --interval");
        }
    }

    pub(super) fn counters(&self) -> Counters {
        lock(&self.counters).clone()
    }

    pub(super) fn has_ended(&self) -> bool {
        self.sender.get().is_some_and(JoinHandle::is_finished)
    }

    /// Starts to send, or goes on with new settings.
    pub(super) fn run_with(self: &Arc<Self>, client: Client, cap: u64) {
        lock(&self.last_said).clear();
        if client.is_exposed() {
            self.say("exposed", "its credentials cross the network unencrypted; use https://");
        }
        let mut state = lock(&self.state);
        let is_new = state.client.replace(Arc::new(client)).is_none();
        state.spool.cap = cap;
        state.backoff_until = Instant::now();
        let dropped = state.spool.make_room(0);
        self.count_dropped(&state, dropped);
        let outlet = self.clone();
        let start = || thread::Builder::new().name("push".into()).spawn(move || outlet.send_all());
        if is_new && let Err(error) = start().map(|sender| self.sender.set(sender)) {
            state.client = None;
            self.say("thread", &format!("cannot start a thread ({error}); requests wait in the spool until a reload"));
        }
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
                self.say(
                    "disk",
                    &format!("cannot write to {folder}: {error}; requests wait in memory, as far as they fit"),
                );
                lock(&self.counters).disk_errors += 1;
            }
            self.count_dropped(&state, dropped);
        }
        if encoded.oversized_samples + encoded.excess_labels > 0 {
            self.say("limits", "some labels or samples are beyond the receiver's limits, and are left out");
        }
        self.publish(&state, |counters| {
            counters.oversized_samples += encoded.oversized_samples;
            counters.excess_labels += encoded.excess_labels;
        });
    }

    fn wait<'a>(&self, state: MutexGuard<'a, State>, time: Duration) -> MutexGuard<'a, State> {
        self.changed.wait_timeout(state, time).unwrap_or_else(PoisonError::into_inner).0
    }

    fn send_all(&self) {
        let mut state = lock(&self.state);
        while !state.is_stopped {
            let pause = state.backoff_until.max(state.asked_until).saturating_duration_since(Instant::now());
            let next = pause.is_zero().then(|| state.spool.peek(state.cursor).zip(state.client.clone())).flatten();
            let Some(((number, body), client)) = next else {
                state = self.wait(state, if pause.is_zero() { QUIET } else { pause });
                continue;
            };
            match body {
                Ok(Some(body)) => {
                    state.spool.in_flight = Some(number);
                    drop(state);
                    let outcome = client.post(&body);
                    state = lock(&self.state);
                    state.spool.in_flight = None;
                    match outcome {
                        Outcome::Sent => self.settle(&mut state, number, Ok(body.len())),
                        Outcome::Refused(reason) => self.settle(&mut state, number, Err(reason)),
                        Outcome::Failed(failure) => self.back_off(&mut state, number, failure),
                    }
                }
                Ok(None) => {
                    state.spool.remove(number);
                    self.say("damaged", "a request in the spool is damaged or gone, and is skipped");
                    self.publish(&state, |counters| counters.damaged += 1);
                }
                Err(error) => {
                    let reason = format!("cannot read the spool: {error}");
                    self.back_off(&mut state, number, Failure { reason, retry_after: None, may_be_the_request: true });
                }
            }
        }
    }

    fn settle(&self, state: &mut State, number: u64, result: Result<usize, String>) {
        state.spool.remove(number);
        state.failures = 0;
        match &result {
            Ok(_) if std::mem::take(&mut state.has_complained) => {
                (self.log)(&format!("{}: it works again", self.title))
            }
            Ok(_) => {}
            Err(reason) => _ = self.say("refused", &format!("a request was refused, and is dropped: {reason}")),
        }
        self.publish(state, |counters| {
            match result {
                Ok(bytes) => {
                    (counters.sent, counters.sent_bytes) = (counters.sent + 1, counters.sent_bytes + bytes as u64)
                }
                Err(_) => counters.refused += 1,
            }
            counters.problem = result.err();
        });
    }

    fn back_off(&self, state: &mut State, number: u64, failure: Failure) {
        let longest = FIRST_BACKOFF.saturating_mul(1 << state.failures.min(16)).min(MAX_BACKOFF);
        // At random, so that a fleet does not come back all at once.
        state.backoff_until = Instant::now() + longest.mul_f64(0.5 + fastrand::f64() / 2.0);
        state.asked_until = Instant::now() + failure.retry_after.unwrap_or_default().min(MAX_RETRY_AFTER);
        state.failures = state.failures.saturating_add(1);
        state.cursor = if failure.may_be_the_request { number + 1 } else { 0 };
        state.has_complained |= self.say("failed", &format!("{}. Requests wait in the spool", failure.reason));
        self.publish(state, |counters| {
            (counters.retries, counters.problem) = (counters.retries + 1, Some(failure.reason))
        });
    }

    /// Allows one more attempt at once.
    pub(super) fn hurry(&self) {
        let mut state = lock(&self.state);
        state.backoff_until = Instant::now();
        state.failures = 0;
        self.changed.notify_all();
    }

    /// Waits until all is sent, an attempt fails, or the deadline.
    pub(super) fn drain(&self, deadline: Instant) {
        let mut state = lock(&self.state);
        while state.spool.size().0 > 0 && state.failures == 0 && Instant::now().max(state.asked_until) < deadline {
            state = self.wait(state, deadline.saturating_duration_since(Instant::now()));
        }
    }

    pub(super) fn stop(&self) {
        let mut state = lock(&self.state);
        state.is_stopped = true;
        let lost = state.spool.close();
        self.count_dropped(&state, lost);
    }
}
