//! .NET, through its diagnostics socket. `docs/dotnet.md` says what this does to the target.
//!
//! This file finds the runtime, keeps a [`Link`] to it, and tells the user when it cannot.

pub(crate) mod allocations;
mod clock;
mod code;
mod commands;
mod environment;
pub(crate) mod events;
mod gc;
pub mod heap;
mod ipc;
mod link;
mod locate;
#[cfg(test)]
mod mock;
pub(crate) mod names;
mod order;
pub(crate) mod profiler;
pub(crate) mod replay;
mod rundown;
mod session;
mod settings;
pub mod startup;
#[cfg(test)]
mod tests;

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use memsampler_facts::runtime::RuntimeFact;

use crate::runtime::{Progress, Runtime, SHORT_TICK, Search, TICK, Target};
pub(crate) use environment::Environment;
use ipc::Client;
use link::Link;
use locate::Threads;
use settings::{Reported, Settings};

const RUNTIME_PROVIDER: &str = "Microsoft-Windows-DotNETRuntime";
/// The file behind compiled code, unless W^X is off.
const JIT_FILE: &str = "memfd:doublemapper";

/// How long the attach waits for a runtime that does not answer.
const PATIENCE: Duration = Duration::from_secs(2);
/// A runtime that has not named its finalizer thread after this long never will.
const START_UP: Duration = Duration::from_secs(1);
/// A runtime ends its sessions when it exits, so a broken link is news only if the process outlives it by this long.
const EXIT_GRACE: Duration = Duration::from_secs(1);
/// The streams have threads of their own. This is for noticing that one has ended, and for source lines.
const LINKED_TICK: Duration = Duration::from_millis(500);
const LONGEST_RETRY: Duration = Duration::from_secs(30);

/// Why there is no link. Each reads as a cause and its remedy.
#[derive(Debug, thiserror::Error)]
enum Obstacle {
    #[error("diagnostics are disabled; restart the process without DOTNET_{0}=0, or with DOTNET_PerfMapEnabled=3")]
    Disabled(&'static str),
    #[error(
        "the runtime has no diagnostics socket; restart the process with diagnostics enabled and a short, writable \
         TMPDIR, or with DOTNET_PerfMapEnabled=3"
    )]
    NoSocket,
    #[error("the runtime has not finished starting; memsampler keeps trying")]
    Starting,
    #[error("the process is stopped; continue it with `kill -CONT`, and memsampler will try again")]
    Stopped,
    #[error("the diagnostics socket {0}; memsampler keeps trying, or restart the process with DOTNET_PerfMapEnabled=3")]
    Socket(ipc::Error),
    #[error("the runtime's events cannot be read ({0}); restart the process with DOTNET_PerfMapEnabled=3")]
    Damaged(String),
}

enum State {
    /// Nothing says that the process has .NET.
    Absent,
    Trying {
        since: Instant,
        next: Instant,
    },
    Linked {
        link: Box<Link>,
        broken_since: Option<Instant>,
    },
}

pub(crate) struct Dotnet {
    target: Target,
    search: Search,
    state: State,
    /// The gate's opening to which `state` belongs.
    opening: Option<u64>,
    /// `Some` once .NET has been found, and empty while its version is unknown.
    version: Option<String>,
    /// Read once, and kept in case the rundown ends after the process has.
    settings: Option<Settings>,
    /// Each new link costs a rundown, so each break doubles the wait before the next.
    breaks: u32,
    has_given_up: bool,
    has_linked: bool,
}

impl Dotnet {
    pub fn new(target: Target) -> Self {
        Self {
            search: Search::new(&target),
            opening: target.gate.opening(),
            target,
            state: State::Absent,
            version: None,
            settings: None,
            breaks: 0,
            has_given_up: false,
            has_linked: false,
        }
    }

    fn look(&mut self) {
        let is_thorough = self.search.take_turn();
        if !is_thorough && !self.search.is_eager() {
            return;
        }
        let process = &self.target.process;
        if let Some(version) = is_thorough.then(|| locate::mapped_runtime(process)).flatten() {
            self.identify(version);
        } else if !self.has_live_socket(is_thorough) {
            return;
        }
        self.try_after(Duration::ZERO);
    }

    /// A socket file alone proves nothing: it outlives a killed process, and an exec.
    fn has_live_socket(&self, is_thorough: bool) -> bool {
        let process = &self.target.process;
        let sockets = locate::sockets(process, &Environment::read(process), is_thorough);
        sockets.into_iter().any(|socket| self.client(socket).is_listening())
    }

    fn client(&self, socket: OwnedFd) -> Client {
        Client::new(socket, self.target.process.pid(), Arc::clone(&self.target.gate), PATIENCE)
    }

    fn try_after(&mut self, delay: Duration) {
        let next = Instant::now() + delay;
        self.state = State::Trying { since: next, next };
    }

    fn try_to_link(&mut self, since: Instant) {
        let obstacle = match self.link(since) {
            Ok(link) => return self.keep(link),
            Err(_) if self.target.gate.opening() != self.opening || self.target.process.has_exited() => return,
            Err(obstacle) => obstacle,
        };
        let is_final = match obstacle {
            Obstacle::Disabled(_) => true,
            Obstacle::NoSocket => Threads::read(&self.target.process).has_finalizer && !self.search.is_eager(),
            _ => false,
        };
        let waited = since.elapsed();
        let delay = match obstacle {
            Obstacle::Starting => Duration::ZERO,
            Obstacle::Stopped => (waited / 4).min(PATIENCE),
            _ => (waited / 4).clamp(SHORT_TICK, LONGEST_RETRY),
        };
        if is_final || waited >= PATIENCE {
            self.give_up(&obstacle);
        }
        self.state = State::Trying { since, next: Instant::now() + delay };
    }

    fn link(&mut self, since: Instant) -> Result<Link, Obstacle> {
        let process = Arc::clone(&self.target.process);
        // The socket opens before the runtime can safely answer on it, unless it waits for us.
        if !self.is_awaited() && since.elapsed() < START_UP && !Threads::read(&process).has_finalizer {
            return Err(Obstacle::Starting);
        }
        let environment = Environment::read(&process);
        let mut switches = ["EnableDiagnostics", "EnableDiagnostics_IPC"].into_iter();
        let mut obstacle =
            switches.find(|name| environment.number(name) == Some(0)).map_or(Obstacle::NoSocket, Obstacle::Disabled);
        for socket in locate::sockets(&process, &environment, true) {
            // Commands would pile up, and all run when it continues.
            if process.status().is_ok_and(|status| status.stopped) {
                return Err(Obstacle::Stopped);
            }
            let client = self.client(socket);
            match commands::runtime_version(&client) {
                Ok(version) => {
                    self.identify(version);
                    let link = Link::open(&self.target, client.clone(), self.major_version());
                    if self.is_awaited() {
                        startup::resume(&process, &client);
                    }
                    return link.map_err(Obstacle::Socket);
                }
                Err(ipc::Error::Io(error)) if error.kind() == io::ErrorKind::ConnectionRefused => {}
                Err(ipc::Error::WrongPeer) => obstacle = Obstacle::Socket(ipc::Error::WrongPeer),
                Err(error) => return Err(Obstacle::Socket(error)),
            }
        }
        Err(obstacle)
    }

    fn is_awaited(&self) -> bool {
        self.target.options.allocations == Some(allocations::AllocationDetail::Every) && !self.has_linked
    }

    fn keep(&mut self, link: Link) {
        self.state = State::Linked { link: Box::new(link), broken_since: None };
        self.report_settings(None);
        let options = &self.target.options;
        if options.collections {
            self.target.queue.push(RuntimeFact::CollectionsFollowed);
        }
        if !std::mem::replace(&mut self.has_linked, true) && options.names && !options.rundown {
            let text = ".NET methods compiled before the attach have no names, because the rundown is off; use \
                        --rundown auto to get them";
            self.target.queue.push(RuntimeFact::Warning(text.into()));
        }
    }

    fn follow(&mut self) {
        let State::Linked { link, broken_since } = &mut self.state else { return };
        let (reported, damage) = (link.advance(), link.damage());
        let is_lost = link.is_broken() && broken_since.get_or_insert_with(Instant::now).elapsed() >= EXIT_GRACE;
        if reported.is_some() {
            self.report_settings(reported);
        }
        if is_lost || damage.is_some() {
            self.breaks += 1;
            self.unlink(EXIT_GRACE * (1 << self.breaks.min(10)) / 2);
        }
        if let Some(damage) = damage {
            self.give_up(&Obstacle::Damaged(damage));
        }
    }

    fn unlink(&mut self, delay: Duration) {
        self.try_after(delay);
        if self.target.options.names {
            self.target.queue.add_gap();
        }
    }

    /// Stops the attach from waiting, and says why once.
    fn give_up(&mut self, obstacle: &Obstacle) {
        if std::mem::replace(&mut self.has_given_up, true) {
            return;
        }
        self.identify(locate::mapped_runtime(&self.target.process).unwrap_or_default());
        self.report_settings(None);
        let missing = match (self.target.options.names, self.target.options.collections) {
            (true, true) => "method names or GC events",
            (true, false) => "method names",
            (false, true) => "GC events",
            (false, false) => return,
        };
        self.target.queue.push(RuntimeFact::Warning(format!("cannot get {missing} from .NET: {obstacle}")));
    }

    fn identify(&mut self, version: String) {
        let version = crate::printable(version);
        if self.version.as_ref().is_none_or(|known| *known != version && !version.is_empty()) {
            self.target.queue.push(RuntimeFact::Identified(format!(".NET {version}").trim_end().to_owned()));
            self.version = Some(version);
        }
    }

    /// 0 if unknown.
    fn major_version(&self) -> u32 {
        self.version.as_ref().and_then(|version| version.split('.').next()?.parse().ok()).unwrap_or(0)
    }

    /// Reports every setting the first time, and afterwards those that the rundown corrects.
    fn report_settings(&mut self, reported: Option<Reported>) {
        if !self.target.options.collections {
            return;
        }
        let known = self.settings.as_ref().map(|settings| settings.list(None));
        let major_version = self.major_version();
        let settings = self.settings.get_or_insert_with(|| Settings::read(&self.target.process, major_version));
        for setting in settings.list(reported) {
            if !known.as_ref().is_some_and(|known| known.contains(&setting)) {
                self.target.queue.push(RuntimeFact::Setting(setting.0.to_owned(), setting.1));
            }
        }
    }
}

impl Runtime for Dotnet {
    fn poll(&mut self, _is_named: bool) -> Progress {
        let opening = self.target.gate.opening();
        if std::mem::replace(&mut self.opening, opening) != opening {
            match self.state {
                State::Linked { .. } => self.unlink(Duration::ZERO),
                State::Trying { .. } => self.try_after(Duration::ZERO),
                State::Absent => {}
            }
        }
        if opening.is_some() {
            if matches!(self.state, State::Absent) {
                self.look();
            }
            match self.state {
                State::Trying { since, next } if Instant::now() >= next => self.try_to_link(since),
                _ => {}
            }
            self.follow();
        }
        let (is_pending, gives_names) = match &self.state {
            State::Absent => return Progress { pause: self.search.pause().max(SHORT_TICK), ..Progress::IDLE },
            State::Trying { .. } => (!self.has_given_up, !self.has_given_up),
            State::Linked { link, .. } => (link.awaits_rundown(), true),
        };
        let pause = match &self.state {
            _ if is_pending && opening.is_some() => SHORT_TICK,
            State::Trying { next, .. } => next.saturating_duration_since(Instant::now()).max(TICK),
            _ if self.target.options.is_one_of_many => 10 * LINKED_TICK,
            _ => LINKED_TICK,
        };
        Progress { is_pending, gives_names, pause }
    }

    fn look_again(&mut self) {
        self.search = Search::anew(&self.target);
    }

    fn finish(&mut self, _is_named: bool) {
        let process = &self.target.process;
        if self.is_awaited() && startup::withdraw(process).is_ok() {
            // It may have read the variable just before, and be about to open its socket.
            process.wait_for_exit(START_UP / 4);
            let sockets = locate::sockets(process, &Environment::read(process), true).into_iter();
            sockets.for_each(|socket| startup::resume(process, &self.client(socket)));
        }
        if let State::Linked { link, .. } = &mut self.state {
            let reported = link.finish();
            self.report_settings(reported);
        }
    }
}
