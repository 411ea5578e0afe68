//! Connects to the diagnostics socket, and tells the user why when that fails.

use std::io;
use std::time::Duration;

use memsampler_facts::runtime::RuntimeFact;

use super::environment::Knobs;
use super::ipc::{self, Client, REPLY_TIMEOUT};
use super::{commands, locate};
use crate::api::environment::Environment;
use crate::api::options::Options;
use crate::api::poller::{SHORT_TICK, Target};

const LONGEST_RETRY: Duration = Duration::from_secs(30);

/// Why memsampler has no link to the runtime. Each message gives a cause and its remedy.
#[derive(Debug, thiserror::Error)]
pub(super) enum LinkError {
    #[error("diagnostics are disabled; restart the process without DOTNET_{0}=0")]
    Disabled(&'static str),
    #[error(
        "the runtime has no diagnostics socket; restart the process with diagnostics enabled and a short, writable \
         TMPDIR"
    )]
    NoSocket,
    #[error("{0}; raise the limit, or use --rundown on to ask regardless")]
    NoHeadroom(String),
    #[error("the runtime has not finished starting; memsampler keeps trying")]
    Starting,
    #[error("the process is stopped; continue it with `kill -CONT`, and memsampler will try again")]
    Stopped,
    #[error("the diagnostics socket {0}; memsampler keeps trying")]
    Socket(ipc::Error),
    #[error("the runtime's events cannot be read ({0}); memsampler keeps trying")]
    Damaged(String),
}

impl LinkError {
    /// The time until the next attempt.
    pub fn delay(&self, waited: Duration) -> Duration {
        match self {
            Self::Starting => Duration::ZERO,
            Self::NoHeadroom(_) => LONGEST_RETRY,
            Self::Stopped => (waited / 4).min(REPLY_TIMEOUT),
            _ => (waited / 4).clamp(SHORT_TICK, LONGEST_RETRY),
        }
    }

    pub fn warning(&self, options: &Options, environment: &Environment) -> Option<RuntimeFact> {
        // These values make the runtime write a perf map, a jitdump or both, which list only what the JIT compiles.
        let writes_names = matches!(environment.number("PerfMapEnabled"), Some(1..=3));
        let names = if writes_names { "the names of precompiled methods" } else { "method names" };
        let missing = match (options.names, options.collections) {
            (true, true) => &format!("{names} or GC events"),
            (true, false) => names,
            (false, true) => "GC events",
            (false, false) => return None,
        };
        let lacks_map =
            options.names && !writes_names && !matches!(self, Self::Starting | Self::Stopped | Self::NoHeadroom(_));
        let other_way = if lacks_map { "; a restart with DOTNET_PerfMapEnabled=3 also gives names" } else { "" };
        Some(RuntimeFact::Warning(format!("cannot get {missing} from .NET: {self}{other_way}")))
    }
}

/// The socket on which the runtime answers, and its version.
pub(super) fn find_runtime(target: &Target) -> Result<(Client, String), LinkError> {
    let environment = Environment::read(&target.process);
    let mut switches = ["EnableDiagnostics", "EnableDiagnostics_IPC"].into_iter();
    let mut cause =
        switches.find(|name| environment.number(name) == Some(0)).map_or(LinkError::NoSocket, LinkError::Disabled);
    for client in locate::clients(&target.process, &target.connections, true) {
        // Commands sent to a stopped process would pile up, and all run when it continues.
        if target.process.status().is_ok_and(|status| status.stopped) {
            return Err(LinkError::Stopped);
        }
        match commands::runtime_version(&client) {
            Ok(version) => return Ok((client, version)),
            Err(ipc::Error::Io(error)) if error.kind() == io::ErrorKind::ConnectionRefused => {}
            Err(ipc::Error::WrongPeer) => cause = LinkError::Socket(ipc::Error::WrongPeer),
            Err(error) => return Err(LinkError::Socket(error)),
        }
    }
    Err(cause)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_that_a_file_gives_are_not_called_missing() {
        let warning = |value: &str| {
            let environment = Environment(vec![("DOTNET_PerfMapEnabled".into(), value.into())]);
            format!("{:?}", LinkError::NoSocket.warning(&Options { names: true, ..Options::default() }, &environment))
        };
        assert!(warning("0").contains("get method names") && warning("0").contains("PerfMapEnabled=3"));
        for text in ["1", "2", "3"].map(warning) {
            assert!(text.contains("get the names of precompiled methods from") && !text.contains("PerfMapEnabled"));
        }
    }
}
