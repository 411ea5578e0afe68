//! The first word with a runtime, and what to tell the user when there is none.

use std::io;
use std::time::Duration;

use memsampler_facts::runtime::RuntimeFact;

use super::environment::Knobs;
use super::ipc::{self, Client, PATIENCE};
use super::{commands, locate};
use crate::api::environment::Environment;
use crate::api::options::Options;
use crate::api::poller::{SHORT_TICK, Target};

const LONGEST_RETRY: Duration = Duration::from_secs(30);

/// Why there is no link. Each reads as a cause and its remedy.
#[derive(Debug, thiserror::Error)]
pub(super) enum Obstacle {
    #[error("diagnostics are disabled; restart the process without DOTNET_{0}=0")]
    Disabled(&'static str),
    #[error(
        "the runtime has no diagnostics socket; restart the process with diagnostics enabled and a short, writable \
         TMPDIR"
    )]
    NoSocket,
    #[error("{0}; raise the limit, or use --rundown on to ask regardless")]
    NoRoom(String),
    #[error("the runtime has not finished starting; memsampler keeps trying")]
    Starting,
    #[error("the process is stopped; continue it with `kill -CONT`, and memsampler will try again")]
    Stopped,
    #[error("the diagnostics socket {0}; memsampler keeps trying")]
    Socket(ipc::Error),
    #[error("the runtime's events cannot be read ({0}); memsampler keeps trying")]
    Damaged(String),
}

impl Obstacle {
    /// The time until the next attempt.
    pub fn delay(&self, waited: Duration) -> Duration {
        match self {
            Self::Starting => Duration::ZERO,
            Self::NoRoom(_) => LONGEST_RETRY,
            Self::Stopped => (waited / 4).min(PATIENCE),
            _ => (waited / 4).clamp(SHORT_TICK, LONGEST_RETRY),
        }
    }

    pub fn warning(&self, options: &Options, environment: &Environment) -> Option<RuntimeFact> {
        // A perf map, a jitdump or both. They list only what the JIT compiles.
        let writes_names = matches!(environment.number("PerfMapEnabled"), Some(1..=3));
        let names = if writes_names { "the names of precompiled methods" } else { "method names" };
        let missing = match (options.names, options.collections) {
            (true, true) => &format!("{names} or GC events"),
            (true, false) => names,
            (false, true) => "GC events",
            (false, false) => return None,
        };
        let lacks_map =
            options.names && !writes_names && !matches!(self, Self::Starting | Self::Stopped | Self::NoRoom(_));
        let other_way = if lacks_map { "; a restart with DOTNET_PerfMapEnabled=3 also gives names" } else { "" };
        Some(RuntimeFact::Warning(format!("cannot get {missing} from .NET: {self}{other_way}")))
    }
}

/// The socket on which the runtime answers, and its version.
pub(super) fn greet(target: &Target) -> Result<(Client, String), Obstacle> {
    let environment = Environment::read(&target.process);
    let mut switches = ["EnableDiagnostics", "EnableDiagnostics_IPC"].into_iter();
    let mut obstacle =
        switches.find(|name| environment.number(name) == Some(0)).map_or(Obstacle::NoSocket, Obstacle::Disabled);
    for client in locate::clients(&target.process, &target.connections, true) {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_that_a_file_gives_are_not_called_missing() {
        let warning = |value: &str| {
            let environment = Environment(vec![("DOTNET_PerfMapEnabled".into(), value.into())]);
            format!("{:?}", Obstacle::NoSocket.warning(&Options { names: true, ..Options::default() }, &environment))
        };
        assert!(warning("0").contains("get method names") && warning("0").contains("PerfMapEnabled=3"));
        for text in ["1", "2", "3"].map(warning) {
            assert!(text.contains("get the names of precompiled methods from") && !text.contains("PerfMapEnabled"));
        }
    }
}
