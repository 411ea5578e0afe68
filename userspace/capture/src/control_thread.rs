//! The thread that controls a process's malloc probes or its shim. It never waits for the rest of memsampler.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::Duration;

use crate::aim::Aim;

/// The longest wait for the probes to come off. Without uprobe sessions each site is a link, and the kernel closes
/// those of all processes one at a time.
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

pub(crate) enum Command {
    /// Search for allocators again. The sender is dropped when that has been done.
    Relocate(Sender<()>),
    /// Check the budget now, because the probes have cost something or the process has forked.
    Wake,
    /// Spend the budget on this from now on.
    Aim(Aim),
    /// Take the probes off, or let them back on. The sender is dropped when that has been done.
    Pause(bool, Sender<()>),
    Stop,
}

/// What the commands received so far ask of the thread's next round.
#[derive(Default)]
pub(crate) struct Round {
    pub(crate) is_paused: bool,
    pub(crate) must_relocate: bool,
    pub(crate) aim: Aim,
    completions: Vec<Sender<()>>,
}

impl Round {
    /// Acknowledges the last round's commands, and waits for a new one or for `pause`. Returns false if the thread must
    /// end.
    pub(crate) fn wait(&mut self, commands: &Receiver<Command>, pause: Duration) -> bool {
        self.must_relocate = false;
        self.completions = Vec::new();
        let first = match commands.recv_timeout(pause) {
            Err(RecvTimeoutError::Disconnected) => return false,
            first => first.ok(),
        };
        // One round serves all waiting commands. Otherwise a program that loads many libraries would delay a pause or
        // the end.
        for command in first.into_iter().chain(commands.try_iter()) {
            match command {
                Command::Stop => return false,
                Command::Pause(is_paused, done) => {
                    self.is_paused = is_paused;
                    self.completions.push(done);
                }
                Command::Relocate(done) => {
                    self.must_relocate = true;
                    self.completions.push(done);
                }
                Command::Aim(aim) => self.aim = aim,
                Command::Wake => {}
            }
        }
        true
    }
}

pub(crate) struct ControlThread {
    pub(crate) commands: Sender<Command>,
    thread: Option<JoinHandle<()>>,
}

impl ControlThread {
    pub(crate) fn spawn(run: impl FnOnce(&Receiver<Command>) + Send + 'static) -> std::io::Result<Self> {
        let (commands, inbox) = mpsc::channel();
        let thread = std::thread::Builder::new().name("governor".into()).spawn(move || {
            memsampler_process::raise_priority();
            run(&inbox);
        })?;
        Ok(Self { commands, thread: Some(thread) })
    }

    /// Has the thread search for allocators again, and waits up to `timeout` for that.
    pub(crate) fn relocate(&self, timeout: Duration) {
        let (done, wait) = mpsc::channel();
        let _ = self.commands.send(Command::Relocate(done));
        let _ = wait.recv_timeout(timeout);
    }

    /// The result disconnects when it has been done.
    pub(crate) fn request_pause(&self, paused: bool) -> Receiver<()> {
        let (done, wait) = mpsc::channel();
        let _ = self.commands.send(Command::Pause(paused, done));
        wait
    }

    pub(crate) fn set_paused(&self, paused: bool) {
        let _ = self.request_pause(paused).recv_timeout(LONGEST_PAUSE);
    }
}

impl Drop for ControlThread {
    fn drop(&mut self) {
        let _ = self.commands.send(Command::Stop);
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pause_does_not_wait_behind_other_commands() {
        let (sender, commands) = mpsc::channel();
        let (done, wait) = mpsc::channel();
        let mut round = Round::default();
        for command in [Command::Relocate(done.clone()), Command::Relocate(done.clone()), Command::Pause(true, done)] {
            sender.send(command).unwrap();
        }
        assert!(round.wait(&commands, Duration::ZERO) && round.is_paused && round.must_relocate);
        assert_eq!(wait.try_recv(), Err(mpsc::TryRecvError::Empty));
        assert!(round.wait(&commands, Duration::ZERO) && round.is_paused && !round.must_relocate);
        assert_eq!(wait.try_recv(), Err(mpsc::TryRecvError::Disconnected));
    }
}
