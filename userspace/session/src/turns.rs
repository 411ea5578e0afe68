//! Does jobs one after another, without letting a slow one hold up the rest.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::Duration;

/// However many jobs are late, the next still gets this part of the patience.
const SMALLEST_PART: u32 = 8;

struct Worker<Job> {
    jobs: Sender<Job>,
    done: Receiver<()>,
    thread: JoinHandle<()>,
}

impl<Job: Send + 'static> Worker<Job> {
    fn start(work: impl Fn(Job) + Send + 'static) -> Option<Self> {
        let (jobs, queue) = mpsc::channel();
        let (report, done) = mpsc::channel();
        let name = std::thread::current().name().unwrap_or_default().to_owned();
        let run = move || queue.into_iter().map(work).for_each(|()| _ = report.send(()));
        Some(Self { jobs, done, thread: std::thread::Builder::new().name(name).spawn(run).ok()? })
    }
}

/// Does each job until `jobs` ends. One that outlasts `patience` keeps its thread, and the next gets a new one. The
/// patience shrinks while jobs are late, since one hung file system can hold up hundreds.
pub(crate) fn take_turns<Job: Send + 'static>(
    jobs: Receiver<Job>,
    patience: Duration,
    work: impl Fn(Job) + Clone + Send + 'static,
) {
    let mut idle = None;
    let mut late: Vec<JoinHandle<()>> = Vec::new();
    for job in jobs {
        let Some(worker) = idle.take().or_else(|| Worker::start(work.clone())) else {
            work(job);
            continue;
        };
        let _ = worker.jobs.send(job);
        late.retain(|thread| !thread.is_finished());
        match worker.done.recv_timeout(patience / SMALLEST_PART.min(late.len() as u32 + 1)) {
            Ok(()) => idle = Some(worker),
            Err(RecvTimeoutError::Timeout) => late.push(worker.thread),
            Err(RecvTimeoutError::Disconnected) => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    type Job = Box<dyn FnOnce() + Send>;

    #[test]
    fn a_job_that_waits_for_a_later_one_ends() {
        let (sender, jobs) = mpsc::channel::<Job>();
        let (release, wait) = mpsc::channel();
        let (report, ended) = mpsc::channel();
        sender.send(Box::new(move || report.send(wait.recv()).unwrap())).unwrap();
        sender.send(Box::new(move || release.send(7).unwrap())).unwrap();
        drop(sender);
        take_turns(jobs, Duration::from_millis(10), |job: Job| job());
        assert_eq!(ended.recv().unwrap(), Ok(7));
    }
}
