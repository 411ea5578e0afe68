//! The followed processes, and what becomes of their chunks.

use std::collections::HashMap;
use std::time::Instant;

use memsampler_recording::Chunk;
use memsampler_session::{Fleet, FleetSink, MemberId, Options};
use tracing::{error, info, warn};

use crate::discovery::{Command, Discovery, DiscoveryEvent, cgroup_folder};
use crate::followed::FollowedProcess;
use crate::log;
use crate::outputs::Outputs;
use crate::recorder::Recorder;
use crate::settings::Settings;

pub(crate) struct Supervisor {
    settings: Settings,
    followed: HashMap<MemberId, FollowedProcess>,
    discovery: Discovery,
    pub(crate) outputs: Outputs,
    /// Set while the agent exits, when a line in the log for each released process would only be noise.
    pub(crate) is_finishing: bool,
}

/// Returns the settings that are fixed at the attach, so that a change to them needs a new attach.
fn attach_settings(settings: &Settings) -> impl PartialEq {
    let Options { follow, rundown, allocations, .. } = settings.options;
    (std::mem::discriminant(&follow.malloc), follow.cpu, follow.sample_interval, rundown, allocations.is_some())
}

fn release(fleet: &mut Fleet, (&id, member): (&MemberId, &mut FollowedProcess)) {
    member.is_released = true;
    fleet.remove(id);
}

impl Supervisor {
    pub(crate) fn start(settings: Settings, outputs: Outputs) -> anyhow::Result<Self> {
        let discovery = Discovery::start(settings.selection.clone())?;
        let supervisor = Self { settings, followed: HashMap::new(), discovery, outputs, is_finishing: false };
        supervisor.announce("attached");
        Ok(supervisor)
    }

    fn announce(&self, what: &str) {
        let selection = &self.settings.selection;
        for missing in selection.cgroups.iter().filter(|path| cgroup_folder(path).is_none()) {
            warn!(target: log::AGENT, "there is no cgroup {}; waiting for it", missing.display());
        }
        info!(target: log::AGENT, "{what}: watching for {}", selection.describe());
    }

    pub(crate) fn reload(&mut self, fleet: &mut Fleet, settings: anyhow::Result<Settings>) {
        match settings.and_then(|settings| self.outputs.configure(&settings).map(|()| settings)) {
            Ok(settings) => {
                fleet.set_max_overhead(settings.options.max_overhead);
                self.discovery.send(Command::Select(settings.selection.clone()));
                if attach_settings(&settings) != attach_settings(&self.settings) {
                    // Discovery finds them again once their recordings have ended.
                    for member in &mut self.followed {
                        release(fleet, member);
                    }
                }
                self.settings = settings;
                self.announce("reloaded");
            }
            Err(error) => {
                self.outputs.counters.reload_failures += 1;
                error!(target: log::AGENT, "{error:#}; the old settings stay in force");
            }
        }
    }

    /// Fails if one of the agent's threads has, since the agent would otherwise look healthy and not do its work.
    pub(crate) fn check(&self) -> anyhow::Result<()> {
        let threads = [
            (self.discovery.has_failed(), "finds processes"),
            (self.outputs.recorder.as_ref().is_some_and(Recorder::has_failed), "writes recordings"),
            (self.outputs.pusher.has_failed(), "pushes profiles"),
        ];
        let Some((_, job)) = threads.into_iter().find(|thread| thread.0) else { return Ok(()) };
        anyhow::bail!("the thread that {job} has failed; please report this")
    }

    fn with_pid(&mut self, pid: u32) -> Option<(&MemberId, &mut FollowedProcess)> {
        self.followed.iter_mut().find(|(_, member)| member.process.pid() == pid)
    }

    /// Acts on what discovery has found, and cuts the windows that are due.
    pub(crate) fn tick(&mut self, fleet: &mut Fleet) {
        while let Ok(event) = self.discovery.events.try_recv() {
            match event {
                DiscoveryEvent::Found(process, labels) => {
                    let member = FollowedProcess::new(process.clone(), labels.clone());
                    let id = fleet.add(process, Options { labels, ..self.settings.options.clone() });
                    self.followed.insert(id, member);
                }
                DiscoveryEvent::Relabelled(pid, labels) => {
                    if let Some((_, member)) = self.with_pid(pid) {
                        member.relabel(labels);
                    }
                }
                DiscoveryEvent::Unwanted(pid) => {
                    if let Some(member) = self.with_pid(pid) {
                        release(fleet, member);
                    }
                }
                DiscoveryEvent::Refused(count) => {
                    self.outputs.counters.refused += count;
                    let cap = self.settings.selection.max_processes;
                    warn!(
                        target: log::WARNINGS,
                        "not following {count} more, since --max-processes is {cap}; raise it, or choose fewer"
                    );
                }
            }
        }
        let now = Instant::now();
        for member in self.followed.values_mut() {
            member.tick(now, &self.settings, &mut self.outputs);
        }
        self.outputs.heartbeat(self.followed.len());
    }

    fn end(&mut self, member: FollowedProcess) {
        let name = member.name();
        let process = member.history.process();
        if process.oom_killed {
            self.outputs.counters.oom_kills += 1;
            let advice =
                if self.outputs.recorder.is_some() { "" } else { "; with --output-dir its last minutes would be kept" };
            info!(target: log::OOM_KILLS, "the OOM killer took {name}{advice}");
        } else if process.exited.is_some() {
            info!(target: log::PROCESSES, "{name} exited");
        } else if !self.is_finishing {
            info!(target: log::PROCESSES, "no longer following {name}");
        }
        self.discovery.send(Command::Ended(member.process.pid()));
        member.finish(&mut self.outputs);
    }
}

impl FleetSink for Supervisor {
    fn chunk(&mut self, id: MemberId, chunk: Chunk) {
        let Some(member) = self.followed.get_mut(&id) else { return };
        let is_last = matches!(chunk, Chunk::End(_));
        match &chunk {
            Chunk::Header(_) => {
                self.outputs.counters.attached += 1;
                info!(target: log::PROCESSES, "following {}", member.name());
            }
            Chunk::Process(_) => self.discovery.send(Command::Review(member.process.pid())),
            _ => {}
        }
        if let Err(problem) = member.add(chunk) {
            self.warning(id, problem);
        }
        if is_last && let Some(member) = self.followed.remove(&id) {
            self.end(member);
        }
    }

    fn warning(&mut self, id: MemberId, message: &str) {
        let name = self.followed.get(&id).map_or_else(String::new, |member| member.name() + ": ");
        warn!(target: log::WARNINGS, "{name}{message}");
    }

    fn replaced(&mut self, id: MemberId, _error: anyhow::Error) {
        if let Some(member) = self.followed.remove(&id) {
            self.discovery.send(Command::Ended(member.process.pid()));
        }
    }

    fn failed(&mut self, id: MemberId, error: anyhow::Error) {
        let Some(member) = self.followed.remove(&id) else { return };
        // Nothing is wrong if it was gone or unwanted by the time its turn came.
        if member.is_released || member.process.has_exited() || self.is_finishing {
            self.discovery.send(Command::Ended(member.process.pid()));
            return;
        }
        self.outputs.counters.attach_failures += 1;
        warn!(target: log::WARNINGS, "cannot follow {}: {error:#}", member.name());
        self.discovery.send(Command::Failed(member.process.pid()));
    }
}
