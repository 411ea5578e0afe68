//! Runs the rules on each process's whole history, on a thread of its own and within a share of one core.

mod names;
mod news;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::time::{Duration, Instant};

use anyhow::Result;
use memsampler_analysis::brief::Brief;
use memsampler_analysis::{Query, View};
use memsampler_export::ServerState;
use memsampler_process::thread_cpu_time;
use memsampler_recording::Recording;
use memsampler_session::MemberId;
use tracing::{info, warn};

use crate::log;
use names::KnownNames;
use news::{FindingNews, Place};

/// The share of a core for judging, and the CPU time that may be saved up for a rush.
const SHARE: f64 = 0.005;
const MAX_CREDIT: Duration = Duration::from_secs(2);
/// Each waiting case holds a copy of a history.
const MAX_WAITING: usize = 16;

/// One process's history, to be judged.
pub(crate) struct Case {
    pub(crate) id: MemberId,
    /// Such as `Shop (pid 1234)`.
    pub(crate) name: String,
    pub(crate) history: Arc<Recording>,
    /// How long a finding that is not certain must last before it is logged.
    pub(crate) patience: Duration,
}

enum Job {
    Judge(Case),
    Forget(MemberId),
}

#[derive(Default)]
struct Counters {
    waiting: AtomicUsize,
    /// Nanoseconds of CPU time that have not been taken off the credit yet.
    spent: AtomicU64,
    logged: AtomicU64,
}

pub(crate) struct Judge {
    jobs: Sender<Job>,
    /// This channel disconnects when the thread ends.
    done: Receiver<()>,
    counters: Arc<Counters>,
    /// Seconds of CPU time, as of `credited_at`.
    credit: f64,
    credited_at: Instant,
}

impl Judge {
    pub(crate) fn start(server_state: Arc<ServerState>) -> Result<Self> {
        let (jobs, queue) = mpsc::channel();
        let (running, done) = mpsc::channel();
        let counters = Arc::<Counters>::default();
        let its_counters = counters.clone();
        crate::thread::spawn("judge", move || {
            run(&queue, &its_counters, &server_state);
            drop(running);
        })?;
        Ok(Self { jobs, done, counters, credit: MAX_CREDIT.as_secs_f64(), credited_at: Instant::now() })
    }

    /// Whether it has the room and the time for another case.
    pub(crate) fn is_ready(&mut self, now: Instant) -> bool {
        let earned = SHARE * now.duration_since(std::mem::replace(&mut self.credited_at, now)).as_secs_f64();
        let spent = Duration::from_nanos(self.counters.spent.swap(0, Relaxed)).as_secs_f64();
        self.credit = (self.credit + earned).min(MAX_CREDIT.as_secs_f64()) - spent;
        self.credit > 0.0 && self.has_room()
    }

    pub(crate) fn has_room(&self) -> bool {
        self.counters.waiting.load(Relaxed) < MAX_WAITING
    }

    /// The time that `make` takes to copy the history counts as the judge's.
    pub(crate) fn submit(&self, make: impl FnOnce() -> Case) {
        let before = thread_cpu_time();
        let case = make();
        self.counters.spent.fetch_add(thread_cpu_time() - before, Relaxed);
        self.counters.waiting.fetch_add(1, Relaxed);
        let _ = self.jobs.send(Job::Judge(case));
    }

    /// Drops what is remembered of a process, after its waiting cases.
    pub(crate) fn forget(&self, id: MemberId) {
        let _ = self.jobs.send(Job::Forget(id));
    }

    /// The findings that were logged so far.
    pub(crate) fn logged(&self) -> u64 {
        self.counters.logged.load(Relaxed)
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.done.try_recv() == Err(TryRecvError::Disconnected)
    }

    /// Judges what is waiting, for at most `timeout`.
    pub(crate) fn finish(self, timeout: Duration) {
        drop(self.jobs);
        let _ = self.done.recv_timeout(timeout);
    }
}

fn run(jobs: &Receiver<Job>, counters: &Counters, server_state: &ServerState) {
    let mut names = KnownNames::default();
    let mut news = FindingNews::default();
    for job in jobs {
        match job {
            Job::Forget(id) => {
                names.forget(id);
                news.forget(id);
            }
            Job::Judge(case) => {
                let before = thread_cpu_time();
                // What one process holds must not end the judging of all.
                match catch_unwind(AssertUnwindSafe(|| judge(&case, &mut names, &mut news, server_state))) {
                    Ok(logged) => _ = counters.logged.fetch_add(logged.unwrap_or(0), Relaxed),
                    Err(_) => warn!(target: log::WARNINGS, "{}: the rules have failed; please report this", case.name),
                }
                drop(case);
                counters.spent.fetch_add(thread_cpu_time() - before, Relaxed);
                counters.waiting.fetch_sub(1, Relaxed);
            }
        }
    }
}

/// Returns how many findings it has logged.
fn judge(
    case: &Case,
    names: &mut KnownNames<MemberId>,
    news: &mut FindingNews<MemberId>,
    server_state: &ServerState,
) -> Option<u64> {
    let query = Query::default();
    let view = View::new(&case.history, &query).ok()?;
    let mut brief = Brief::of(&view);
    names.complete(case.id, &mut brief.findings, Instant::now());
    let group = view.ledgers().last().and_then(|ledger| ledger.cgroup.as_ref());
    let place =
        Place { process: case.id, cgroup: group.filter(|group| group.limit.is_some()).map(|group| &*group.path) };
    let new = news.take(place, &brief.findings, case.patience, Instant::now());
    for finding in &new {
        let confidence = finding.confidence.name();
        let (summary, advice) = (&finding.summary, &finding.advice);
        info!(target: log::FINDINGS, "finding: {}: {}, {confidence} confidence: {summary} {advice}", case.name, finding.title());
    }
    let logged = new.len() as u64;
    if !view.has_exited() {
        server_state.set_brief(view.record.process.pid, brief);
    }
    Some(logged)
}
