//! The handle that the rest of memsampler holds, and the worker thread behind it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use memsampler_facts::runtime::RuntimeFact;
use memsampler_process::Process;

use crate::dotnet::Dotnet;
use crate::jit::Jit;
use crate::jvm::Jvm;
use crate::queue::{self, Queue};
use crate::runtime::{LONGEST_SLEEP, Runtime, Target};
use crate::spans::Spans;
use crate::{AllocationDetail, EventSource, lock};

/// The names of the last methods come only with the end of their stream.
const FINISH_TIMEOUT: Duration = Duration::from_secs(3);

/// When to have a runtime list the code that it has compiled already, which costs it memory and a stall.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum RundownPolicy {
    /// Never.
    #[default]
    Off,
    /// Only where that is safe.
    Auto,
    /// Whatever it costs.
    On,
}

/// What to ask of a runtime. Whatever is off costs the target nothing.
#[derive(Debug, Clone, Default)]
pub struct Options {
    /// With `names`, whether to ask for the names of code that is already compiled.
    pub rundown: RundownPolicy,
    /// Follow the names of code.
    pub names: bool,
    /// Follow garbage collections and finalizer runs, and report the GC's settings.
    pub collections: bool,
    /// memsampler started the process, so its runtime is not there yet.
    pub launched: bool,
    /// Many processes are watched, so searches are rare and rundowns are spaced.
    pub is_one_of_many: bool,
    /// Follow managed allocations.
    pub allocations: Option<AllocationDetail>,
    /// Follow the events of these sources.
    pub events: Vec<EventSource>,
}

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
        lock(&self.0).target.gate.close();
    }

    /// Starts new sessions and a new rundown after [`Self::suspend`].
    pub fn resume(&self) {
        let worker = lock(&self.0);
        worker.target.gate.open();
        let _ = worker.orders.send(Order::Poll);
    }

    /// Looks for a runtime now, because the process has loaded one, or has begun to make code.
    pub fn look_again(&self) {
        let _ = lock(&self.0).orders.send(Order::LookAgain);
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
        if worker.target.gate.opening().is_none() {
            target.gate.close();
        }
        let old = worker.target.queue.drain().into_iter();
        old.filter(|fact| matches!(fact, RuntimeFact::Lost(_) | RuntimeFact::Warning(_)))
            .for_each(|fact| target.queue.push(fact));
        *worker = Worker::start(target);
    }

    /// Stops the sessions, so that their last events arrive and their buffers are freed. The wait is bounded.
    pub fn finish(&mut self) {
        let worker = lock(&self.0);
        if worker.orders.send(Order::Finish).is_ok()
            && worker.ended.recv_timeout(FINISH_TIMEOUT) == Err(RecvTimeoutError::Timeout)
        {
            worker.target.queue.add_gap();
        }
        worker.target.gate.close();
    }
}

impl Target {
    pub(crate) fn new(process: Arc<Process>, options: Options) -> Self {
        Self { process, options, executed_at: 0, queue: Arc::new(Queue::new(queue::CAPACITY)), gate: Arc::default() }
    }
}

enum Order {
    Poll,
    LookAgain,
    Finish,
}

/// The thread is never joined: the target's file system can hold it up for any length of time.
struct Worker {
    target: Target,
    is_ready: Arc<AtomicBool>,
    /// Dropping this ends the thread without a last poll.
    orders: Sender<Order>,
    /// Disconnects when the thread ends.
    ended: Receiver<()>,
}

impl Worker {
    fn start(target: Target) -> Self {
        let (orders, inbox) = mpsc::channel();
        let (running, ended) = mpsc::channel();
        let worker = Self { target: target.clone(), is_ready: Arc::default(), orders, ended };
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
        self.target.gate.close();
    }
}

fn run(target: &Target, is_ready: &AtomicBool, orders: &Receiver<Order>) {
    // In order of preference as a source of names.
    let mut runtimes: Vec<Box<dyn Runtime>> = vec![
        Box::new(Dotnet::new(target.clone())),
        Box::new(Jvm::new(target.clone())),
        Box::new(Jit::new(target.clone())),
    ];
    if target.options.names {
        runtimes.push(Box::new(Spans::new(target.clone())));
    }
    let mut namer = None;
    while !target.process.has_exited() {
        let mut is_pending = false;
        let mut pause = LONGEST_SLEEP;
        namer = None;
        for (index, runtime) in runtimes.iter_mut().enumerate() {
            let progress = runtime.poll(namer.is_some());
            namer = namer.or(progress.gives_names.then_some(index));
            is_pending |= progress.is_pending;
            pause = pause.min(progress.pause);
        }
        is_ready.fetch_or(!is_pending, Ordering::Release);
        match orders.recv_timeout(pause) {
            Ok(Order::Finish) => break,
            Ok(Order::LookAgain) => runtimes.iter_mut().for_each(|runtime| runtime.look_again()),
            Ok(Order::Poll) | Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return,
        }
    }
    for (index, runtime) in runtimes.iter_mut().enumerate() {
        runtime.finish(namer.is_some_and(|namer| namer < index));
    }
}
