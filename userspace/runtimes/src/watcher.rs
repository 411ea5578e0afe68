//! Follows the runtime of a live process.
//!
//! A [`Watcher`] runs one worker thread, which calls each poller in turn, and one more thread for each stream that a
//! runtime sends. All of them put facts into one bounded queue and never wait for its consumer.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use memsampler_facts::runtime::RuntimeFact;
use memsampler_process::{Process, lock};

use crate::RUNTIMES;
use crate::api::options::Options;
use crate::api::poller::{LONGEST_SLEEP, Poller, Target};
use crate::jit::JitPoller;
use crate::spans::SpanPoller;

/// The names of the last methods come only with the end of their stream.
const FINISH_TIMEOUT: Duration = Duration::from_secs(3);

/// Follows the runtime of one process, on threads of its own. Dropping it closes every stream.
pub struct Watcher(Mutex<Worker>);

impl Watcher {
    /// Returns at once.
    pub fn start(process: Arc<Process>, options: Options) -> Self {
        Self(Mutex::new(Worker::start(Target::new(process, options))))
    }

    /// Whether there is nothing to wait for: no runtime, a failure, or live sessions and a finished rundown.
    /// Once true, it stays so until [`Self::restart`].
    pub fn is_ready(&self) -> bool {
        lock(&self.0).is_ready.load(Ordering::Acquire)
    }

    /// Waits for [`Self::is_ready`], but no longer than `timeout`.
    pub fn wait_until_ready(&self, timeout: Duration) {
        let start = std::time::Instant::now();
        while !self.is_ready() && start.elapsed() < timeout {
            std::thread::sleep(Duration::from_millis(2));
        }
    }

    /// Takes the facts that arrived since the last call.
    pub fn drain(&self) -> Vec<RuntimeFact> {
        lock(&self.0).target.queue.drain()
    }

    /// Closes every stream without waiting for the target, so that memsampler can be stopped.
    pub fn suspend(&self) {
        lock(&self.0).target.connections.close();
    }

    /// Starts new sessions and a new rundown after [`Self::suspend`].
    pub fn resume(&self) {
        let worker = lock(&self.0);
        worker.target.connections.open();
        let _ = worker.requests.send(Request::Poll);
    }

    /// Looks for a runtime now, because the process has loaded one, or has begun to make code.
    pub fn look_again(&self) {
        let _ = lock(&self.0).requests.send(Request::LookAgain);
    }

    /// Starts over, as when launched, after the target has called exec. Of the facts not yet drained, only losses
    /// and warnings are kept.
    pub fn restart(&self) {
        self.restart_from(memsampler_process::now());
    }

    /// The same for an exec at this time. Files that were last written before it are the old program's.
    pub fn restart_from(&self, executed_at: u64) {
        let mut worker = lock(&self.0);
        let options = Options { launched: true, ..worker.target.options.clone() };
        let target = Target { executed_at, ..Target::new(Arc::clone(&worker.target.process), options) };
        if worker.target.connections.generation().is_none() {
            target.connections.close();
        }
        let old = worker.target.queue.drain().into_iter();
        old.filter(|fact| matches!(fact, RuntimeFact::Lost(_) | RuntimeFact::Warning(_)))
            .for_each(|fact| target.queue.push(fact));
        *worker = Worker::start(target);
    }

    /// Stops the sessions, so that their last events arrive and their buffers are freed. The wait is bounded.
    pub fn finish(&mut self) {
        let worker = lock(&self.0);
        if worker.requests.send(Request::Finish).is_ok()
            && worker.ended.recv_timeout(FINISH_TIMEOUT) == Err(RecvTimeoutError::Timeout)
        {
            worker.target.queue.add_gap();
        }
        worker.target.connections.close();
    }
}

enum Request {
    Poll,
    LookAgain,
    Finish,
}

/// The thread is never joined: the target's file system can hold it up for any length of time.
struct Worker {
    target: Target,
    is_ready: Arc<AtomicBool>,
    /// Dropping this ends the thread without a last poll.
    requests: Sender<Request>,
    /// Disconnects when the thread ends.
    ended: Receiver<()>,
}

impl Worker {
    fn start(target: Target) -> Self {
        let (requests, inbox) = mpsc::channel();
        let (running, ended) = mpsc::channel();
        let worker = Self { target: target.clone(), is_ready: Arc::default(), requests, ended };
        let is_ready = Arc::clone(&worker.is_ready);
        let spawned = std::thread::Builder::new().name("runtimes".into()).spawn(move || {
            run(&target, &is_ready, &inbox);
            is_ready.store(true, Ordering::Release);
            drop(running);
        });
        if let Err(error) = spawned {
            let text = format!("managed frames will have no names: cannot start a thread: {error}; raise `ulimit -u`");
            worker.target.queue.push(RuntimeFact::Warning(text));
            worker.is_ready.store(true, Ordering::Release);
        }
        worker
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.target.connections.close();
    }
}

fn run(target: &Target, is_ready: &AtomicBool, requests: &Receiver<Request>) {
    // They are in order of preference as a source of names, so a runtime's own poller comes before the perf map.
    let constructors = RUNTIMES.iter().filter_map(|runtime| runtime.names.poller);
    let mut pollers: Vec<Box<dyn Poller>> = constructors.map(|new| new(target.clone())).collect();
    pollers.push(Box::new(JitPoller::new(target.clone())));
    if target.options.names {
        pollers.push(Box::new(SpanPoller::new(target.clone())));
    }
    let mut name_source = None;
    while !target.process.has_exited() {
        let mut is_pending = false;
        let mut pause = LONGEST_SLEEP;
        name_source = None;
        for (index, poller) in pollers.iter_mut().enumerate() {
            let progress = poller.poll(name_source.is_some());
            name_source = name_source.or(progress.gives_names.then_some(index));
            is_pending |= progress.is_pending;
            pause = pause.min(progress.pause);
        }
        is_ready.fetch_or(!is_pending, Ordering::Release);
        match requests.recv_timeout(pause) {
            Ok(Request::Finish) => break,
            Ok(Request::LookAgain) => pollers.iter_mut().for_each(|poller| poller.look_again()),
            Ok(Request::Poll) | Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return,
        }
    }
    for (index, poller) in pollers.iter_mut().enumerate() {
        poller.finish(name_source.is_some_and(|name_source| name_source < index));
    }
}
