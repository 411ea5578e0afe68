//! The followed processes, and what becomes of their chunks.

use std::collections::HashMap;
use std::time::Instant;

use memsampler_recording::Chunk;
use memsampler_session::{Fleet, FleetSink, MemberId, Options};
use tracing::{error, info, warn};

use crate::discovery::{Discovery, News, Order, cgroup_folder};
use crate::log;
use crate::member::Member;
use crate::outlets::Outlets;
use crate::recorder::Recorder;
use crate::settings::Settings;

pub(crate) struct Crew {
    settings: Settings,
    members: HashMap<MemberId, Member>,
    discovery: Discovery,
    pub(crate) outlets: Outlets,
    /// At the end, a line for each process would say nothing.
    pub(crate) is_finishing: bool,
}

/// All that is fixed when a process is attached to.
fn probes(settings: &Settings) -> impl PartialEq {
    let Options { follow, rundown, allocations, .. } = settings.options;
    (std::mem::discriminant(&follow.malloc), follow.cpu, follow.sample_interval, rundown, allocations.is_some())
}

fn release(fleet: &mut Fleet, (&id, member): (&MemberId, &mut Member)) {
    member.is_released = true;
    fleet.remove(id);
}

impl Crew {
    pub(crate) fn start(settings: Settings, outlets: Outlets) -> anyhow::Result<Self> {
        let discovery = Discovery::start(settings.selection.clone())?;
        let crew = Self { settings, members: HashMap::new(), discovery, outlets, is_finishing: false };
        crew.announce("attached");
        Ok(crew)
    }

    fn announce(&self, what: &str) {
        let selection = &self.settings.selection;
        for missing in selection.cgroups.iter().filter(|path| cgroup_folder(path).is_none()) {
            warn!(target: log::AGENT, "there is no cgroup {}; waiting for it", missing.display());
        }
        info!(target: log::AGENT, "{what}: watching for {}", selection.describe());
    }

    pub(crate) fn reload(&mut self, fleet: &mut Fleet, settings: anyhow::Result<Settings>) {
        match settings.and_then(|settings| self.outlets.configure(&settings).map(|()| settings)) {
            Ok(settings) => {
                fleet.set_max_overhead(settings.options.max_overhead);
                self.discovery.tell(Order::Select(settings.selection.clone()));
                if probes(&settings) != probes(&self.settings) {
                    // They are found again once they have ended.
                    self.members.iter_mut().for_each(|member| release(fleet, member));
                }
                self.settings = settings;
                self.announce("reloaded");
            }
            Err(error) => {
                self.outlets.state.reload_failures += 1;
                error!(target: log::AGENT, "{error:#}; the old settings stay in force");
            }
        }
    }

    /// Fails once a thread has, since the agent would look healthy and not do its work.
    pub(crate) fn check(&self) -> anyhow::Result<()> {
        let threads = [
            (self.discovery.has_failed(), "finds processes"),
            (self.outlets.recorder.as_ref().is_some_and(Recorder::has_failed), "writes recordings"),
            (self.outlets.pusher.has_failed(), "pushes profiles"),
        ];
        let Some((_, job)) = threads.into_iter().find(|thread| thread.0) else { return Ok(()) };
        anyhow::bail!("the thread that {job} has failed; please report this")
    }

    fn with_pid(&mut self, pid: u32) -> Option<(&MemberId, &mut Member)> {
        self.members.iter_mut().find(|(_, member)| member.process.pid() == pid)
    }

    /// Acts on what discovery has found, and cuts the windows that are due.
    pub(crate) fn tick(&mut self, fleet: &mut Fleet) {
        while let Ok(news) = self.discovery.news.try_recv() {
            match news {
                News::Found(process, labels) => {
                    let member = Member::new(process.clone(), labels.clone());
                    self.members
                        .insert(fleet.add(process, Options { labels, ..self.settings.options.clone() }), member);
                }
                News::Relabelled(pid, labels) => self.with_pid(pid).map_or((), |(_, member)| member.relabel(labels)),
                News::Unwanted(pid) => self.with_pid(pid).map_or((), |member| release(fleet, member)),
                News::Refused(count) => {
                    self.outlets.state.refused += count;
                    let cap = self.settings.selection.max_processes;
                    warn!(
                        target: log::WARNINGS,
                        "not following {count} more, since --max-processes is {cap}; raise it, or choose fewer"
                    );
                }
            }
        }
        let now = Instant::now();
        self.members.values_mut().for_each(|member| member.tick(now, &self.settings, &mut self.outlets));
        self.outlets.beat(self.members.len());
    }

    fn end(&mut self, member: Member) {
        let name = member.name();
        let process = member.history.process();
        if process.oom_killed {
            self.outlets.state.oom_kills += 1;
            let advice =
                if self.outlets.recorder.is_some() { "" } else { "; with --output-dir its last minutes would be kept" };
            info!(target: log::OOM_KILLS, "the OOM killer took {name}{advice}");
        } else if process.exited.is_some() {
            info!(target: log::PROCESSES, "{name} exited");
        } else if !self.is_finishing {
            info!(target: log::PROCESSES, "no longer following {name}");
        }
        self.discovery.tell(Order::Ended(member.process.pid()));
        member.finish(&mut self.outlets);
    }
}

impl FleetSink for Crew {
    fn chunk(&mut self, id: MemberId, chunk: Chunk) {
        let Some(member) = self.members.get_mut(&id) else { return };
        let is_last = matches!(chunk, Chunk::End(_));
        match &chunk {
            Chunk::Header(_) => {
                self.outlets.state.attached += 1;
                info!(target: log::PROCESSES, "following {}", member.name());
            }
            Chunk::Process(_) => self.discovery.tell(Order::Review(member.process.pid())),
            _ => {}
        }
        if let Err(problem) = member.add(chunk) {
            self.warning(id, problem);
        }
        if let Some(member) = is_last.then(|| self.members.remove(&id)).flatten() {
            self.end(member);
        }
    }

    fn warning(&mut self, id: MemberId, message: &str) {
        let name = self.members.get(&id).map_or_else(String::new, |member| member.name() + ": ");
        warn!(target: log::WARNINGS, "{name}{message}");
    }

    fn replaced(&mut self, id: MemberId, _error: anyhow::Error) {
        self.members.remove(&id).iter().for_each(|member| self.discovery.tell(Order::Ended(member.process.pid())));
    }

    fn failed(&mut self, id: MemberId, error: anyhow::Error) {
        let Some(member) = self.members.remove(&id) else { return };
        // Nothing is wrong if it was gone or unwanted by the time its turn came.
        if member.is_released || member.process.has_exited() || self.is_finishing {
            return self.discovery.tell(Order::Ended(member.process.pid()));
        }
        self.outlets.state.attach_failures += 1;
        warn!(target: log::WARNINGS, "cannot follow {}: {error:#}", member.name());
        self.discovery.tell(Order::Failed(member.process.pid()));
    }
}
