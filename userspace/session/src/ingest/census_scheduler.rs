//! The thread that takes each member's census: often of those whose memory changes, and rarely of the rest.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, SyncSender};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use memsampler_capture::Notice;
use memsampler_census::{Census, Reading};
use memsampler_process::isolation::{Suspect, unless_stuck};
use memsampler_process::{Process, lock, thread_cpu_time};

use super::inbox::Batch;
use super::input::Input;
use super::movement::{self, Movement};
use crate::pace::{FEW, Pace};
use crate::sink::MemberId;

const MIN_PAUSE: Duration = Duration::from_millis(100);
/// The first census fills caches, so later ones are taken to cost no more than this until one has been measured.
const MAX_FIRST_COST: Duration = Duration::from_millis(20);
/// A quiet member can become busy at any time, and this is how soon that is noticed.
const TICK: Duration = Duration::from_millis(500);
/// For a member that is never skipped, while it has no events.
const LONGEST_IDLE_PAUSE: Duration = Duration::from_secs(5);
/// This many changes since its last census make a member busy.
const BUSY_CHANGES: usize = 64;
/// For a member with some changes, but too few to be busy.
const CALM_PAUSE: Duration = Duration::from_secs(60);
/// Pages are reclaimed, and cgroups fill, with no event.
const QUIET_PAUSE: Duration = Duration::from_secs(300);
/// The censuses of all members without a change take one part in this many of the time. Thousands that were attached to
/// together would otherwise fall due together.
const QUIET_DIVISOR: u32 = 400;
/// An exec or an exit spoils one census. So many failures in a row have another cause, and the user is told.
const FAILURES_TO_REPORT: u32 = 3;

/// Takes the censuses of one process after its first.
pub(crate) struct CensusTaker {
    census: Arc<Mutex<Census>>,
    process: Arc<Process>,
    notify: Box<dyn Fn(Notice) + Send + Sync>,
    failures: AtomicU32,
    /// The changes to the process's memory since its last census.
    changes: AtomicUsize,
}

impl CensusTaker {
    pub(crate) fn new(census: Census, process: Arc<Process>, notify: impl Fn(Notice) + Send + Sync + 'static) -> Self {
        Self {
            census: Arc::new(Mutex::new(census)),
            process,
            notify: Box::new(notify),
            failures: 0.into(),
            changes: 0.into(),
        }
    }

    pub(crate) fn count_changes(&self, changes: usize) {
        self.changes.fetch_add(changes, Ordering::Relaxed);
    }

    pub(crate) fn take(&self) -> Option<Box<Reading>> {
        self.changes.store(0, Ordering::Relaxed);
        // One thread serves all members, so what one of them holds must not end it.
        let census = self.census.clone();
        let take = || unless_stuck(Suspect::Process(self.process.pid()), move || lock(&census).take())?;
        let reading = catch_unwind(AssertUnwindSafe(take))
            .unwrap_or_else(|_| Err(std::io::Error::other("memsampler failed; please report this")));
        match &reading {
            Ok(_) => self.failures.store(0, Ordering::Relaxed),
            Err(error) => self.count_failure(error),
        }
        reading.ok().map(Box::new)
    }

    fn count_failure(&self, error: &std::io::Error) {
        let failures = self.failures.fetch_add(1, Ordering::Relaxed).wrapping_add(1);
        if failures == FAILURES_TO_REPORT && !self.process.is_ending() {
            let outcome = "so the ledger may be old, and resident memory is estimated from page faults";
            (self.notify)(Notice::Warning(format!("the process could no longer be measured ({error}), {outcome}")));
        }
    }
}

/// A trend needs several readings, so a young recording spends up to 4% of a core on them, and an old one 0.1%.
fn busy_pause(cost: Duration, age: Duration) -> Duration {
    let for_a_trend = (age / 6).max(Duration::from_secs(2).min(cost * 100));
    for_a_trend.clamp(cost * 25, cost * 1000).max(MIN_PAUSE)
}

/// When one member's next census is due.
struct Schedule {
    taker: Arc<CensusTaker>,
    taken_at: Instant,
    /// The CPU time of the last census.
    cost: Duration,
    /// Since when the member has been busy at every census.
    busy_since: Option<Instant>,
    movement: Movement,
}

impl Schedule {
    fn changes(&self) -> usize {
        self.taker.changes.load(Ordering::Relaxed)
    }

    /// For a member that counts as busy. The busy members together get the time that one alone would.
    fn due_when_busy(&mut self, busy_members: usize, as_of: Instant) -> Instant {
        let age = as_of.saturating_duration_since(*self.busy_since.get_or_insert_with(Instant::now));
        self.taken_at + busy_pause(self.cost * busy_members.max(1) as u32, age).min(QUIET_PAUSE)
    }

    /// For a member that is never skipped, and gets one part in `divisor` of the time. While it has no events, its memory
    /// changes only by what the kernel or other processes do.
    fn due_in_session(&mut self, divisor: usize) -> Instant {
        let due = self.due_when_busy(divisor, self.taken_at);
        let age = self.busy_since.map_or(Duration::ZERO, |since| self.taken_at.saturating_duration_since(since));
        if self.changes() == 0 { due.max(self.taken_at + (age / 8).min(LONGEST_IDLE_PAUSE)) } else { due }
    }

    /// For a member that is skipped while it is quiet.
    fn due_by_changes(&mut self, busy_members: usize) -> Instant {
        let pause = match self.changes() {
            0 => QUIET_PAUSE,
            1..BUSY_CHANGES => CALM_PAUSE,
            _ => return self.due_when_busy(busy_members, Instant::now()),
        };
        if self.taken_at.elapsed() >= CALM_PAUSE {
            self.busy_since = None;
        }
        self.taken_at + pause
    }

    fn take(&mut self) -> Option<Box<Reading>> {
        let cpu_before = thread_cpu_time();
        self.movement.note_census(&self.taker.process);
        let reading = self.taker.take();
        self.cost = Duration::from_nanos(thread_cpu_time() - cpu_before);
        self.taken_at = Instant::now();
        reading
    }
}

enum Command {
    Add(MemberId, Schedule),
    Remove(MemberId),
}

/// A handle on the thread, which ends when this is dropped.
pub(crate) struct CensusScheduler(Sender<Command>);

impl CensusScheduler {
    pub(crate) fn start(pace: Pace, output: SyncSender<Batch>) -> std::io::Result<Self> {
        let (sender, commands) = mpsc::channel();
        std::thread::Builder::new().name("census".into()).spawn(move || run(pace, &commands, &output))?;
        Ok(Self(sender))
    }

    pub(crate) fn add(&self, id: MemberId, taker: Arc<CensusTaker>, first: &Reading) {
        let cost = Duration::from_nanos(first.finished - first.scan.started).min(MAX_FIRST_COST);
        let movement = Movement::new(&taker.process);
        let schedule = Schedule { taker, taken_at: Instant::now(), cost, busy_since: None, movement };
        let _ = self.0.send(Command::Add(id, schedule));
    }

    pub(crate) fn remove(&self, id: MemberId) {
        let _ = self.0.send(Command::Remove(id));
    }
}

/// How the members of a session share the time that one alone would get: equally, unless they are many.
fn divisors(schedules: &mut BTreeMap<MemberId, Schedule>, pace: Pace) -> Vec<usize> {
    if pace.skips_quiet_members || schedules.len() <= FEW {
        return vec![schedules.len(); schedules.len()];
    }
    schedules.values_mut().for_each(|schedule| schedule.movement.check_if_due(&schedule.taker.process));
    movement::divisors(&Vec::from_iter(schedules.values().map(|schedule| &schedule.movement)))
}

fn run(pace: Pace, commands: &Receiver<Command>, output: &SyncSender<Batch>) {
    let mut schedules = BTreeMap::new();
    let mut next_round = Instant::now() + TICK;
    let mut quiet_turn = Instant::now();
    loop {
        match commands.recv_timeout(next_round.saturating_duration_since(Instant::now())) {
            // Among many, a member that is busy from its start is measured again at the next tick.
            Ok(Command::Add(id, schedule)) if pace.skips_quiet_members => {
                schedules.insert(id, Schedule { cost: Duration::ZERO, ..schedule });
            }
            Ok(Command::Add(id, schedule)) => _ = schedules.insert(id, schedule),
            Ok(Command::Remove(id)) => _ = schedules.remove(&id),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return,
        }
        // A round visits every member, so among many it does not follow each one that comes or goes.
        if pace.skips_quiet_members && Instant::now() < next_round {
            continue;
        }
        next_round = Instant::now() + TICK;
        let busy_members = schedules.values().filter(|schedule| schedule.changes() >= BUSY_CHANGES).count();
        let divisors = divisors(&mut schedules, pace);
        let is_quiet = |schedule: &Schedule| pace.skips_quiet_members && schedule.changes() == 0;
        let quiet = schedules.iter().filter(|(_, schedule)| is_quiet(schedule));
        let longest_waiting = quiet.min_by_key(|(_, schedule)| schedule.taken_at).map(|(&id, _)| id);
        let now = Instant::now();
        for ((&id, schedule), divisor) in schedules.iter_mut().zip(divisors) {
            let was_quiet = is_quiet(schedule);
            if was_quiet && (Some(id) != longest_waiting || now < quiet_turn) {
                continue;
            }
            let due = if pace.skips_quiet_members {
                schedule.due_by_changes(busy_members)
            } else {
                schedule.due_in_session(divisor)
            };
            if !pace.skips_quiet_members {
                next_round = next_round.min(due);
            }
            if Instant::now() < due {
                continue;
            }
            let reading = schedule.take();
            if was_quiet {
                quiet_turn = now + schedule.cost * QUIET_DIVISOR;
            }
            if let Some(reading) = reading
                && output.send(Batch { inputs: vec![(id, vec![Input::Census(reading)])], ..Batch::default() }).is_err()
            {
                return;
            }
        }
    }
}
