//! The followed processes, and what becomes of their chunks.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use memsampler_process::Process;
use memsampler_process::isolation::{self, Suspect};
use memsampler_recording::Chunk;
use memsampler_recording::schema::Label;
use memsampler_session::{Fleet, FleetSink, MallocMode, MemberId, Options};
use tracing::{error, info, warn};

use crate::discovery::{Command, Discovery, DiscoveryEvent, cgroup_folder};
use crate::followed::FollowedProcess;
use crate::judge::Judge;
use crate::log;
use crate::outputs::Outputs;
use crate::probe_turns::ProbeTurns;
use crate::recorder::Recorder;
use crate::repeats::Repeats;
use crate::settings::Settings;

/// The time between two rounds through all processes: at least, and for each of them.
const ROUND_PERIOD: Duration = Duration::from_millis(300);
const ROUND_PERIOD_PER_PROCESS: Duration = Duration::from_micros(500);
const JUDGE_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) struct Supervisor {
    settings: Settings,
    followed: HashMap<MemberId, FollowedProcess>,
    discovery: Discovery,
    judge: Judge,
    probe_turns: ProbeTurns<MemberId>,
    repeats: Repeats,
    next_round: Instant,
    /// What did not answer in the last round.
    stuck: Vec<Suspect>,
    pub(crate) outputs: Outputs,
    /// Set while the agent exits, when a line in the log for each released process would only be noise.
    pub(crate) is_finishing: bool,
}

/// Returns the settings that are fixed at the attach, so that a change to them needs a new attach.
fn attach_settings(settings: &Settings) -> impl PartialEq {
    let Options { follow, rundown, allocations, contents, .. } = settings.options;
    let of_malloc = (std::mem::discriminant(&follow.malloc), follow.sample_interval, settings.max_probed);
    (of_malloc, follow.cpu, rundown, allocations.is_some(), contents)
}

fn release(fleet: &mut Fleet, (&id, member): (&MemberId, &mut FollowedProcess)) {
    member.is_released = true;
    fleet.remove(id);
}

impl Supervisor {
    pub(crate) fn start(settings: Settings, outputs: Outputs) -> anyhow::Result<Self> {
        let discovery = Discovery::start(settings.selection.clone())?;
        let now = Instant::now();
        let supervisor = Self {
            followed: HashMap::new(),
            discovery,
            judge: Judge::start(outputs.server_state.clone())?,
            probe_turns: ProbeTurns::new(settings.max_probed, now),
            repeats: Repeats::new(now),
            next_round: now,
            stuck: Vec::new(),
            is_finishing: false,
            settings,
            outputs,
        };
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
                    self.probe_turns = ProbeTurns::new(settings.max_probed, Instant::now());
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
            (self.judge.has_failed(), "looks for findings"),
            (self.outputs.recorder.as_ref().is_some_and(Recorder::has_failed), "writes recordings"),
            (self.outputs.pusher.has_failed(), "pushes profiles"),
        ];
        let Some((_, job)) = threads.into_iter().find(|thread| thread.0) else { return Ok(()) };
        anyhow::bail!("the thread that {job} has failed; please report this")
    }

    fn with_pid(&mut self, pid: u32) -> Option<(&MemberId, &mut FollowedProcess)> {
        self.followed.iter_mut().find(|(_, member)| member.process.pid() == pid)
    }

    /// Does all that is due.
    pub(crate) fn tick(&mut self, fleet: &mut Fleet) {
        let now = Instant::now();
        self.take_discoveries(fleet, now);
        if now < self.next_round {
            return;
        }
        self.next_round = now + ROUND_PERIOD.max(ROUND_PERIOD_PER_PROCESS * self.followed.len() as u32);
        for (id, member) in &mut self.followed {
            member.measure(now, &self.settings, &self.outputs);
            member.cut_window(now, &self.settings, &mut self.outputs);
            if member.needs_new_attach(now, &self.settings) {
                info!(target: log::PROCESSES, "{} has filled its table of stacks, so its history starts anew", member.name());
                // Discovery finds it again once its recording has ended.
                release(fleet, (id, member));
            }
        }
        self.pass_probes_on(fleet, now);
        self.submit_cases(now);
        self.report_stuck_calls();
        self.outputs.counters.probed = self.probe_turns.count() as u64;
        self.outputs.counters.findings = self.judge.logged();
        self.outputs.heartbeat(self.followed.len());
    }

    fn takes_turns_at_probes(&self) -> bool {
        self.settings.options.follow.malloc == MallocMode::Auto
    }

    fn follow(&mut self, fleet: &mut Fleet, process: Arc<Process>, labels: Vec<Label>, now: Instant) {
        let mut member = FollowedProcess::new(process.clone(), labels.clone());
        member.measure(now, &self.settings, &self.outputs);
        let has_turn = self.takes_turns_at_probes() && self.probe_turns.admits_newcomer(self.followed.len(), now);
        let mut options = Options { labels, ..self.settings.options.clone() };
        options.follow.defers_probes = !has_turn;
        let id = fleet.add(process, options);
        if has_turn {
            self.probe_turns.begin(id, now);
        }
        self.followed.insert(id, member);
    }

    fn pass_probes_on(&mut self, fleet: &mut Fleet, now: Instant) {
        if !self.takes_turns_at_probes() {
            return;
        }
        let kept = self.followed.iter().filter(|(_, member)| !member.is_released);
        let candidates: Vec<_> = kept.filter_map(|(&id, member)| member.as_candidate(id, now)).collect();
        let Some(handover) = self.probe_turns.next(&candidates, now) else { return };
        if let Some(from) = handover.from {
            fleet.set_probed(from, false);
        }
        fleet.set_probed(handover.to, true);
    }

    /// Gives the judge the most pressing histories, as far as it has room and time.
    fn submit_cases(&mut self, now: Instant) {
        let Self { followed, judge, settings, outputs, .. } = self;
        let due = followed
            .iter_mut()
            .filter_map(|(&id, member)| Some((member.need_for_judgement(now, settings)?, id, member)));
        let mut due: Vec<_> = due.collect();
        due.sort_unstable_by_key(|&(need, ..)| Reverse(need));
        for (_, id, member) in due {
            if !judge.is_ready(now) {
                break;
            }
            judge.submit(|| member.case(id, now, settings.interval, outputs));
        }
    }

    fn report_stuck_calls(&mut self) {
        let stuck = isolation::stuck();
        for suspect in stuck.iter().filter(|suspect| !self.stuck.contains(suspect)) {
            warn!(target: log::WARNINGS, "{suspect} does not answer; going on without it");
        }
        self.outputs.counters.stuck_calls = stuck.len() as u64;
        self.stuck = stuck;
    }

    fn take_discoveries(&mut self, fleet: &mut Fleet, now: Instant) {
        while let Ok(event) = self.discovery.events.try_recv() {
            match event {
                DiscoveryEvent::Found(process, labels) => self.follow(fleet, process, labels, now),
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
    }

    /// Logs the last findings, and delivers what is waiting.
    pub(crate) fn finish(self) {
        self.judge.finish(JUDGE_TIMEOUT);
        self.outputs.finish();
    }

    /// Forgets all that is kept about a process beside its own entry.
    fn forget(&mut self, id: MemberId, pid: u32) {
        self.probe_turns.forget(id);
        self.judge.forget(id);
        self.outputs.server_state.remove(pid);
    }

    fn end(&mut self, id: MemberId, mut member: FollowedProcess) {
        let pid = member.process.pid();
        let name = member.name();
        let process = member.history.process();
        if process.oom_killed {
            self.outputs.counters.oom_kills += 1;
            let advice =
                if self.outputs.recorder.is_some() { "" } else { "; with --output-dir its last minutes would be kept" };
            info!(target: log::OOM_KILLS, "the OOM killer took {name}{advice}");
            // There is no later chance, so even a finding that is new and uncertain is logged.
            if self.judge.has_room() {
                self.judge.submit(|| member.case(id, Instant::now(), Duration::ZERO, &self.outputs));
            }
        } else if process.exited.is_some() {
            info!(target: log::PROCESSES, "{name} exited");
        } else if !self.is_finishing {
            info!(target: log::PROCESSES, "no longer following {name}");
        }
        self.discovery.send(Command::Ended(pid));
        member.finish(&mut self.outputs);
        self.forget(id, pid);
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
            self.end(id, member);
        }
    }

    fn warning(&mut self, id: MemberId, message: &str) {
        let Some(message) = self.repeats.admit(message, Instant::now()) else { return };
        let name = self.followed.get(&id).map_or_else(String::new, |member| member.name() + ": ");
        warn!(target: log::WARNINGS, "{name}{message}");
    }

    fn replaced(&mut self, id: MemberId, _error: anyhow::Error) {
        if let Some(member) = self.followed.remove(&id) {
            self.forget(id, member.process.pid());
            self.discovery.send(Command::Ended(member.process.pid()));
        }
    }

    fn failed(&mut self, id: MemberId, error: anyhow::Error) {
        let Some(member) = self.followed.remove(&id) else { return };
        self.forget(id, member.process.pid());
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
