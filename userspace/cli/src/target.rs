//! Finds or starts the target of a live command, attaches to it, and decides when to stop.

use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use memsampler_facts::units;
use memsampler_process::{Process, Scope};
use memsampler_runtimes::control;
use memsampler_session::{Attachments, Options, Progress, Session, Sink};

use crate::launch::Launched;
use crate::options::live::{GcAlloc, LiveArgs, Malloc};
use crate::options::scope::ScopeArgs;
use crate::signals::Interruption;
use crate::usage::UsageError;
use crate::{console, oom};

/// The process to follow.
pub struct Target {
    pub process: Arc<Process>,
    /// Which other processes are followed with it.
    pub scope: Scope,
    launched: Option<Launched>,
    pub attachments: Arc<Attachments>,
    was_oom_killed: bool,
    pub interruption: Interruption,
}

impl Target {
    /// Finds the process, or starts the command and holds it.
    pub fn open(args: &LiveArgs, scope: &ScopeArgs) -> Result<Self> {
        let has_probes = matches!(args.malloc, Malloc::Auto | Malloc::Probe);
        let advice = "--alloc-fn needs probes; use --malloc auto or --malloc probe";
        ensure!(has_probes || args.alloc_fns.is_empty(), UsageError(advice.into()));
        let needs_start = args.gc_alloc == Some(GcAlloc::Every);
        let advice = "--gc-alloc=every works only from the runtime's start; give -- COMMAND, or use --gc-alloc";
        ensure!(!needs_start || !args.program.is_empty(), UsageError(advice.into()));
        let advice = "give either --cgroup or -- COMMAND";
        ensure!(scope.cgroup.is_none() || args.program.is_empty(), UsageError(advice.into()));
        let (service, launched) = match (scope.find(args.pid.as_deref())?, args.program.split_first()) {
            (Some(service), _) => (service, None),
            (None, Some((program, arguments))) => {
                memsampler_capture::check_privileges()?;
                let variables = control::wait_variables().filter(|_| needs_start);
                let launched = Launched::start(program, arguments, variables)?;
                let advice = "--gc-alloc=every needs COMMAND to be the .NET program itself, such as `dotnet App.dll`, and not a script";
                ensure!(!needs_start || control::will_wait(&launched.process), UsageError(advice.into()));
                (scope.of_command(launched.process.clone()), Some(launched))
            }
            (None, None) => bail!(UsageError("say what to follow: --pid PID, or -- COMMAND".into())),
        };
        memsampler_capture::check_privileges()?;
        let attachments = Arc::new(Attachments::default());
        Ok(Self {
            process: service.main,
            scope: service.scope,
            launched,
            interruption: Interruption::watch(attachments.clone())?,
            attachments,
            was_oom_killed: false,
        })
    }

    /// Runs a session to its end. `on_progress` is called several times a second, and says whether to go on.
    pub fn follow<S: Sink>(
        &mut self,
        options: &Options,
        duration: Option<Duration>,
        sink: &mut S,
        mut on_progress: impl FnMut(&mut S, Duration, Progress) -> bool,
    ) -> Result<()> {
        let options = &Options { scope: self.scope.clone(), ..options.clone() };
        let is_interrupted = || self.interruption.is_requested();
        let mut session = oom::with_kill_check(&self.process, || {
            Session::attach(self.process.clone(), options, self.attachments.clone(), is_interrupted, sink)
        })?;
        let until = duration
            .map_or("Ctrl-C".to_owned(), |time| format!("Ctrl-C or {} from now", units::time(time.as_nanos() as u64)));
        let others = session.progress().processes.saturating_sub(1);
        let others = if others > 0 { format!(" and {} more", units::count(others)) } else { String::new() };
        console::say(&format!(
            "attached to {} (pid {}){others} until {until}",
            self.process.comm().unwrap_or_default(),
            self.process.pid()
        ));
        let start = Instant::now();
        if let Some(launched) = &mut self.launched {
            launched.resume()?;
        }
        while !is_interrupted() && duration.is_none_or(|duration| start.elapsed() < duration) {
            if !session.poll(sink) || !on_progress(sink, start.elapsed(), session.progress()) {
                break;
            }
        }
        // The request that ended the recording does not also end its last look.
        let was_interrupted = is_interrupted();
        let cuts_look_short = || if was_interrupted { self.interruption.is_repeated() } else { is_interrupted() };
        self.was_oom_killed = session.finish(cuts_look_short, sink);
        if self.was_oom_killed {
            sink.warning(&format!("the OOM killer killed process {}", self.process.pid()));
        }
        Ok(())
    }

    /// The status to exit with, which is the command's if there is one.
    pub fn exit_status(self) -> Result<ExitCode> {
        self.launched.map_or(Ok(oom::status(self.was_oom_killed)), |launched| launched.wait(&self.interruption))
    }
}
