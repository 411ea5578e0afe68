//! Finds .NET in a process, and keeps a [`Link`] to it.

use std::time::{Duration, Instant};

use memsampler_facts::runtime::RuntimeFact;

use super::code::outside;
use super::connect::{self, LinkError};
use super::identity::Identity;
use super::ipc::REPLY_TIMEOUT;
use super::link::Link;
use super::locate::{self, Threads};
use super::startup;
use crate::api::environment::Environment;
use crate::api::options::{AllocationDetail, Options};
use crate::api::poller::{Poller, Progress, SHORT_TICK, SearchSchedule, TICK, Target};

/// A runtime that has not named its finalizer thread after this long never will.
const START_UP: Duration = Duration::from_secs(1);
/// A runtime ends its sessions when it exits, so a broken link is reported only if the process outlives it by this
/// long.
const EXIT_GRACE: Duration = Duration::from_secs(1);
/// The streams have threads of their own, so a poll only notices that one has ended, and reads source lines.
const LINKED_TICK: Duration = Duration::from_millis(500);

const STREAMS_ENDED: &str = ".NET ended its event streams, as it does while memsampler is stopped or starved of CPU; \
                             its collections and other events are missing until they have been opened again";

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

pub(super) struct Dotnet {
    target: Target,
    search: SearchSchedule,
    state: State,
    /// The generation of the target's connections at the time when `state` was entered.
    generation: Option<u64>,
    identity: Identity,
    /// How often the link has broken. Each new link costs a rundown, so each break doubles the wait before the next.
    breaks: u32,
    has_given_up: bool,
    has_linked: bool,
}

impl Dotnet {
    pub fn new(target: Target) -> Self {
        Self {
            search: SearchSchedule::new(&target),
            generation: target.connections.generation(),
            identity: Identity::new(target.clone()),
            target,
            state: State::Absent,
            breaks: 0,
            has_given_up: false,
            has_linked: false,
        }
    }

    fn look(&mut self) {
        let is_thorough = self.search.start_if_due();
        if !is_thorough && !self.search.is_eager() {
            return;
        }
        let process = &self.target.process;
        // To list a crowded folder for each of thousands of processes would be most of what they cost.
        let lists_sockets =
            || is_thorough && (!self.target.options.is_one_of_many || Threads::read(process).has_finalizer);
        if let Some(version) = is_thorough.then(|| locate::mapped_runtime(process)).flatten() {
            self.identity.identify(version);
        } else if locate::listening(process, &self.target.connections, lists_sockets()).is_none() {
            return;
        }
        self.try_after(Duration::ZERO);
    }

    fn try_after(&mut self, delay: Duration) {
        let next = Instant::now() + delay;
        self.state = State::Trying { since: next, next };
    }

    fn try_to_link(&mut self, since: Instant) {
        let cause = match self.link(since) {
            Ok(link) => return self.keep(link),
            Err(_) if self.target.connections.generation() != self.generation || self.target.process.has_exited() => {
                return;
            }
            Err(cause) => cause,
        };
        let is_final = match cause {
            LinkError::Disabled(_) | LinkError::NoHeadroom(_) => true,
            LinkError::NoSocket => Threads::read(&self.target.process).has_finalizer && !self.search.is_eager(),
            _ => false,
        };
        let waited = since.elapsed();
        let delay = cause.delay(waited);
        if is_final || waited >= REPLY_TIMEOUT {
            self.give_up(&cause);
        }
        self.state = State::Trying { since, next: Instant::now() + delay };
    }

    fn link(&mut self, since: Instant) -> Result<Link, LinkError> {
        // The socket opens before the runtime can safely answer on it, unless it waits for us.
        if !self.is_awaited() && since.elapsed() < START_UP && !Threads::read(&self.target.process).has_finalizer {
            return Err(LinkError::Starting);
        }
        let (client, version) = connect::find_runtime(&self.target)?;
        self.identity.identify(version);
        let open = |plan| Link::open(&self.target, client.clone(), self.identity.major_version(), plan);
        let link = Link::plan_memory(&self.target)
            .map_err(LinkError::NoHeadroom)
            .and_then(|plan| open(plan).map_err(LinkError::Socket));
        if self.is_awaited() {
            startup::resume(&self.target.process, &client);
        }
        link
    }

    fn is_awaited(&self) -> bool {
        self.target.options.allocations == Some(AllocationDetail::Every) && !self.has_linked
    }

    fn keep(&mut self, link: Link) {
        self.state = State::Linked { link: Box::new(link), broken_since: None };
        self.identity.report_settings(None);
        let options = &self.target.options;
        if options.collections {
            self.target.queue.push(RuntimeFact::CollectionsFollowed);
        }
        self.has_linked = true;
    }

    fn follow(&mut self) {
        let State::Linked { link, broken_since } = &mut self.state else { return };
        let reported = link.advance();
        let damage = link.damage();
        let is_lost = link.is_broken() && broken_since.get_or_insert_with(Instant::now).elapsed() >= EXIT_GRACE;
        if reported.is_some() {
            self.identity.report_settings(reported);
        }
        if is_lost && damage.is_none() && !self.target.process.is_ending() {
            self.target.queue.push(RuntimeFact::Warning(STREAMS_ENDED.into()));
        }
        if is_lost || damage.is_some() {
            self.breaks += 1;
            self.unlink(EXIT_GRACE * (1 << self.breaks.min(10)) / 2);
        }
        if let Some(damage) = damage {
            self.give_up(&LinkError::Damaged(damage));
        }
    }

    fn unlink(&mut self, delay: Duration) {
        self.try_after(delay);
        if self.target.options.names {
            self.target.queue.add_gap();
        }
    }

    /// Stops the attach from waiting for the link, and warns about the cause the first time.
    fn give_up(&mut self, cause: &LinkError) {
        if !std::mem::replace(&mut self.has_given_up, true) {
            self.identity.identify(locate::mapped_runtime(&self.target.process).unwrap_or_default());
            self.identity.report_settings(None);
            let Target { process, options, .. } = &self.target;
            let missing = Options { names: options.names && !outside::can_name(process), ..options.clone() };
            let warning = cause.warning(&missing, &Environment::read(process));
            if let Some(warning) = warning {
                self.target.queue.push(warning);
            }
        }
    }
}

impl Poller for Dotnet {
    fn poll(&mut self, _is_named: bool) -> Progress {
        let generation = self.target.connections.generation();
        if std::mem::replace(&mut self.generation, generation) != generation {
            match self.state {
                State::Linked { .. } => self.unlink(Duration::ZERO),
                State::Trying { .. } => self.try_after(Duration::ZERO),
                State::Absent => {}
            }
        }
        if generation.is_some() {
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
            _ if is_pending && generation.is_some() => SHORT_TICK,
            State::Trying { next, .. } => next.saturating_duration_since(Instant::now()).max(TICK),
            _ if self.target.options.is_one_of_many => 10 * LINKED_TICK,
            _ => LINKED_TICK,
        };
        Progress { is_pending, gives_names, pause }
    }

    fn look_again(&mut self) {
        self.search = SearchSchedule::anew(&self.target);
    }

    fn finish(&mut self, _is_named: bool) {
        let process = &self.target.process;
        if self.is_awaited() && startup::clear_wait_variable(process).is_ok() {
            // The runtime may have read the variable just before it was cleared, and be about to open its socket.
            process.wait_for_exit(START_UP / 4);
            locate::clients(process, &self.target.connections, true)
                .for_each(|client| startup::resume(process, &client));
        }
        if let State::Linked { link, .. } = &mut self.state {
            let reported = link.finish();
            self.identity.report_settings(reported);
        }
    }
}
