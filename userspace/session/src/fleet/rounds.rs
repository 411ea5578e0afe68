//! The thread that takes the census of every member: often of those whose memory changes, and rarely of the rest.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, SyncSender};
use std::time::{Duration, Instant};

use memsampler_process::thread_cpu_time;

use crate::MemberId;
use crate::inbox::Message;
use crate::surveyor::{self, Series};

const TICK: Duration = Duration::from_millis(500);
/// This many changes since its last census make a member busy.
const BUSY: usize = 64;
const STIRRED_PAUSE: Duration = Duration::from_secs(60);
/// Pages are reclaimed, and cgroups fill, with no event.
const QUIET_PAUSE: Duration = Duration::from_secs(300);

/// What the recording thread tells the others of a member.
#[derive(Default)]
pub(super) struct Activity {
    changes: AtomicUsize,
    is_called_off: AtomicBool,
}

impl Activity {
    pub(super) fn add(&self, changes: usize) {
        self.changes.fetch_add(changes, Ordering::Relaxed);
    }

    pub(super) fn call_off(&self) {
        self.is_called_off.store(true, Ordering::Relaxed);
    }

    pub(super) fn is_called_off(&self) -> bool {
        self.is_called_off.load(Ordering::Relaxed)
    }
}

struct Stop {
    census: Series,
    activity: Arc<Activity>,
    taken: Instant,
    cost: Duration,
    /// Since when it has been busy at every census.
    busy_since: Option<Instant>,
}

impl Stop {
    fn changes(&self) -> usize {
        self.activity.changes.load(Ordering::Relaxed)
    }

    /// The busy members together get the time that a recording of one would.
    fn is_due(&mut self, now: Instant, busy_members: u32) -> bool {
        let pause = match self.changes() {
            0 => QUIET_PAUSE,
            1..BUSY => STIRRED_PAUSE,
            _ => surveyor::pause(self.cost * busy_members, now - *self.busy_since.get_or_insert(now)).min(QUIET_PAUSE),
        };
        if self.changes() < BUSY && now - self.taken >= STIRRED_PAUSE {
            self.busy_since = None;
        }
        now - self.taken >= pause
    }
}

pub(super) struct Rounds(Sender<(MemberId, Option<Stop>)>);

impl Rounds {
    pub(super) fn start(output: SyncSender<Message>) -> std::io::Result<Self> {
        let (sender, orders) = mpsc::channel();
        std::thread::Builder::new().name("census".into()).spawn(move || run(&orders, &output))?;
        Ok(Self(sender))
    }

    pub(super) fn add(&self, id: MemberId, census: Series, activity: Arc<Activity>) {
        let _ = self
            .0
            .send((id, Some(Stop { census, activity, taken: Instant::now(), cost: Duration::ZERO, busy_since: None })));
    }

    pub(super) fn remove(&self, id: MemberId) {
        let _ = self.0.send((id, None));
    }
}

fn run(orders: &Receiver<(MemberId, Option<Stop>)>, output: &SyncSender<Message>) -> Option<()> {
    let mut stops = BTreeMap::new();
    loop {
        match orders.recv_timeout(TICK) {
            Ok((id, Some(stop))) => drop(stops.insert(id, stop)),
            Ok((id, None)) => drop(stops.remove(&id)),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return None,
        }
        let now = Instant::now();
        let busy_members = stops.values().filter(|stop| stop.changes() >= BUSY).count();
        for (&id, stop) in &mut stops {
            if stop.is_due(now, busy_members.max(1) as u32) {
                stop.activity.changes.store(0, Ordering::Relaxed);
                let before = thread_cpu_time();
                let reading = stop.census.take();
                stop.taken = Instant::now();
                stop.cost = Duration::from_nanos(thread_cpu_time() - before);
                if let Some(reading) = reading {
                    output.send(Message::Reading(id, Box::new(reading))).ok()?;
                }
            }
        }
    }
}
