//! The processes of a session beside its main one: which join its fleet, and who looks at the heaps when.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Error, Result, ensure};
use memsampler_process::{Process, Service, keyed_number, now, own_cpu_time};
use memsampler_recording::limits::MAX_MEMBERS;

use super::discovery::{Discovery, age_of};
use super::look_turns::{LookTurns, Turn};
use super::member::Stage;
use super::{Departure, Fleet};
use crate::attach::job::Replaced;
use crate::attach::own_memory;
use crate::multiplexer::Multiplexer;
use crate::options::Options;
use crate::pace::{FEW, Pace};
use crate::sink::{MemberId, Sink};
use crate::snapshot::looks::LookPolicy;

/// The most processes that are followed at once. Each takes two threads, and the kernel visits each to set a probe.
const MAX_FOLLOWED: usize = 256;
/// About what one more process adds to memsampler's own memory, with room for a census.
const BYTES_EACH: u64 = 16 << 20;

/// A member of the fleet.
struct Other {
    process: Arc<Process>,
    born_at: u64,
}

pub(super) struct Others {
    main: Arc<Process>,
    options: Options,
    discovery: Discovery,
    members: HashMap<MemberId, Other>,
    pub(super) look_turns: LookTurns,
    /// The time and memsampler's CPU time when turns were last assigned, unless one process was alone then.
    assigned_at: Option<(u64, u64)>,
}

impl Others {
    pub(super) fn start(service: &Service, options: &Options, fleet: &Fleet) -> Result<Self> {
        Ok(Self {
            main: service.main.clone(),
            options: options.clone(),
            discovery: Discovery::start(service, fleet.hooks.capture.clone())?,
            members: HashMap::new(),
            look_turns: LookTurns::new(),
            assigned_at: None,
        })
    }

    /// Whether one of the processes that were there at the start may still be waiting for its hooks.
    pub(super) fn is_attaching(&self, fleet: &Fleet) -> bool {
        let is_waiting = |stage: &Stage| matches!(stage, Stage::Waiting(_) | Stage::Attaching);
        self.discovery.has_first_candidates() || fleet.members.values().any(|member| is_waiting(&member.stage))
    }

    /// Whether the service still has a process, followed or not.
    pub(super) fn has_any(&self) -> bool {
        self.discovery.has_any()
    }

    /// Adds the processes that have become old enough.
    pub(super) fn admit(&mut self, fleet: &mut Fleet, multiplexer: &mut Multiplexer, sink: &mut dyn Sink) {
        let mut newcomers = self.discovery.poll(now());
        // A runtime writes a dump by starting a program that traces it, which is no part of the service.
        newcomers.retain(|process| tracer_of(&self.main) != Some(process.pid().into()));
        let pace = if fleet.members.len() + newcomers.len() > FEW { Pace::WORKER } else { Pace::ONE };
        for process in newcomers.into_iter().map(Arc::new) {
            if let Err(reason) = self.check_room(&process, fleet) {
                leave_out(reason.to_string(), fleet, sink);
                continue;
            }
            let options = self.options.for_member(runs_same_program(&process, &self.main));
            let id = fleet.add_member(process.clone(), options, pace, LookPolicy::Throughout);
            if let Some(member) = fleet.members.get_mut(&id) {
                member.turn = Turn::Wait;
            }
            multiplexer.add(id, &process);
            self.members.insert(id, Other { born_at: now().saturating_sub(age_of(&process)), process });
        }
    }

    fn check_room(&self, process: &Process, fleet: &Fleet) -> Result<()> {
        const REMEDY: &str = "give --pid for the one that matters";
        ensure!(fleet.members.len() < MAX_FOLLOWED, "only {MAX_FOLLOWED} processes are followed at once; {REMEDY}");
        ensure!(fleet.last_id < MAX_MEMBERS as u64, "a recording holds only {MAX_MEMBERS} processes; {REMEDY}");
        let has_memory = self.options.force || own_memory::check(process, BYTES_EACH, "").is_ok();
        ensure!(has_memory, "memsampler shares a limit with the processes, and lacks the memory to follow them all");
        Ok(())
    }

    /// Deals with a member that has left the fleet.
    pub(super) fn note_departure(&mut self, id: MemberId, how: Departure, fleet: &mut Fleet, sink: &mut dyn Sink) {
        let Some(Other { process, born_at }) = self.members.remove(&id) else { return };
        if matches!(how, Departure::Recorded { was_oom_killed: true }) {
            sink.warning(&format!("the OOM killer killed process {}", process.pid()));
        }
        match how {
            _ if process.is_ending() => self.discovery.note_exit(process.pid(), now().saturating_sub(born_at)),
            Departure::AttachFailed(error) if error.is::<Replaced>() => self.discovery.reconsider(process.pid()),
            Departure::AttachFailed(error) => leave_out(refusal(&process, &error), fleet, sink),
            Departure::Recorded { .. } => {}
        }
    }

    pub(super) fn forget(&mut self, id: MemberId) {
        self.members.remove(&id);
    }

    /// Tells each member whether it may start a look, and whether a survey, which among many only one may.
    pub(super) fn assign_turns(&mut self, fleet: &mut Fleet) {
        if self.members.is_empty() {
            self.assigned_at = None;
            for member in fleet.members.values_mut() {
                member.turn = Turn::Granted;
                member.may_survey = true;
            }
            return;
        }
        let time = now();
        let cpu_time = own_cpu_time();
        let (time_before, cpu_time_before) = self.assigned_at.replace((time, cpu_time)).unwrap_or((time, cpu_time));
        let applicants = Vec::from_iter(fleet.members.iter().map(|(&id, member)| member.as_applicant(id)));
        let turns = self.look_turns.assign(&applicants, time - time_before, cpu_time.saturating_sub(cpu_time_before));
        for (applicant, turn) in applicants.iter().zip(turns) {
            if let Some(member) = fleet.members.get_mut(&applicant.id) {
                member.turn = turn;
                member.may_survey = applicants.len() <= FEW || self.look_turns.is_favourite(applicant.id);
            }
        }
    }
}

fn tracer_of(process: &Process) -> Option<u64> {
    keyed_number(&process.read_proc("status").ok()?, "TracerPid")
}

fn runs_same_program(one: &Process, other: &Process) -> bool {
    let program = |process: &Process| std::fs::read_link(process.proc_path("exe")).ok();
    program(one).is_some() && program(one) == program(other)
}

fn refusal(process: &Process, error: &Error) -> String {
    format!("{} (pid {}) is not followed: {error:#}", process.comm().unwrap_or_default(), process.pid())
}

/// Counts a process that cannot be followed in the main recording, or in the oldest that goes on once that has ended.
fn leave_out(warning: String, fleet: &mut Fleet, sink: &mut dyn Sink) {
    let is_recording = |stage: &Stage| !matches!(stage, Stage::Waiting(_) | Stage::Attaching);
    let Some(member) = fleet.members.values_mut().find(|member| is_recording(&member.stage)) else {
        return sink.warning(&warning);
    };
    member.pipeline.builder.quality.unfollowed += 1;
    member.pipeline.builder.warn(warning, sink);
}
