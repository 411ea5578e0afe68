//! The first word with a runtime, and what to tell the user when there is none.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use memsampler_facts::runtime::RuntimeFact;

use super::ipc::{self, Client};
use super::{Environment, PATIENCE, commands, locate};
use crate::Options;
use crate::runtime::{SHORT_TICK, Target};

const LONGEST_RETRY: Duration = Duration::from_secs(30);

/// Why there is no link. Each reads as a cause and its remedy.
#[derive(Debug, thiserror::Error)]
pub(super) enum Obstacle {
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

impl Obstacle {
    /// The time until the next attempt.
    pub fn delay(&self, waited: Duration) -> Duration {
        match self {
            Self::Starting => Duration::ZERO,
            Self::Stopped => (waited / 4).min(PATIENCE),
            _ => (waited / 4).clamp(SHORT_TICK, LONGEST_RETRY),
        }
    }

    pub fn warning(&self, options: &Options) -> Option<RuntimeFact> {
        let missing = match (options.names, options.collections) {
            (true, true) => "method names or GC events",
            (true, false) => "method names",
            (false, true) => "GC events",
            (false, false) => return None,
        };
        Some(RuntimeFact::Warning(format!("cannot get {missing} from .NET: {self}")))
    }
}

/// One for each socket that may be the target's. A socket file alone proves nothing: it outlives a kill, and an exec.
pub(super) fn clients(target: &Target, is_thorough: bool) -> impl Iterator<Item = Client> {
    let Target { process, gate, .. } = target;
    let sockets = locate::sockets(process, &Environment::read(process), is_thorough);
    sockets.into_iter().map(|socket| Client::new(socket, process.pid(), Arc::clone(gate), PATIENCE))
}

/// The socket on which the runtime answers, and its version.
pub(super) fn greet(target: &Target) -> Result<(Client, String), Obstacle> {
    let environment = Environment::read(&target.process);
    let mut switches = ["EnableDiagnostics", "EnableDiagnostics_IPC"].into_iter();
    let mut obstacle =
        switches.find(|name| environment.number(name) == Some(0)).map_or(Obstacle::NoSocket, Obstacle::Disabled);
    for client in clients(target, true) {
        // Commands would pile up, and all run when it continues.
        if target.process.status().is_ok_and(|status| status.stopped) {
            return Err(Obstacle::Stopped);
        }
        match commands::runtime_version(&client) {
            Ok(version) => return Ok((client, version)),
            Err(ipc::Error::Io(error)) if error.kind() == io::ErrorKind::ConnectionRefused => {}
            Err(ipc::Error::WrongPeer) => obstacle = Obstacle::Socket(ipc::Error::WrongPeer),
            Err(error) => return Err(Obstacle::Socket(error)),
        }
    }
    Err(obstacle)
}
