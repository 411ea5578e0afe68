//! The commands that memsampler sends, each in the newest form that the runtime knows.

use std::sync::Arc;
use std::time::Duration;

use super::ipc::{Client, Command, Connection, Error, UNKNOWN_COMMAND};
use crate::api::cursor::Cursor;

pub(super) const STOP_TRACING: Command = Command(2, 1);
pub(super) const COLLECT_TRACING_2: Command = Command(2, 3);
const COLLECT_TRACING_3: Command = Command(2, 4);
const COLLECT_TRACING_4: Command = Command(2, 5);
const COLLECT_TRACING_5: Command = Command(2, 6);
pub(super) const PROCESS_INFO_2: Command = Command(4, 4);
pub(super) const PROCESS_INFO_3: Command = Command(4, 8);

const NETTRACE_FORMAT: u32 = 1;
const STREAMING_SESSION: u32 = 0;

/// The write timeout of live sessions. Their threads in the target hold no lock while they wait to write, so the wait
/// can delay only the process's exit.
pub(super) const LIVE_WRITE_TIMEOUT: Duration = Duration::from_millis(500);

pub(super) struct Provider<'a> {
    pub name: &'a str,
    pub keywords: u64,
    pub level: u32,
    /// The ids of the wanted events, or empty for all. Runtimes before .NET 10 ignore this filter.
    pub events: &'static [u32],
}

pub(super) struct Tracing<'a> {
    pub providers: &'a [Provider<'a>],
    /// Runtimes before .NET 9 take a stack for each event regardless.
    pub stacks: bool,
    /// A ceiling: the runtime allocates as it needs to, at most 1 MB at a time, and frees what it has sent.
    pub buffer_megabytes: u32,
    /// What to list when the session stops. Before .NET 9, anything but 0 means the runtime's own choice.
    pub rundown_keywords: u64,
    /// How long the runtime waits for room in the socket, before it ends the session.
    pub write_timeout: Duration,
}

/// Asks for the runtime's version, such as `8.0.15`. It is empty before .NET 6.
pub(super) fn runtime_version(client: &Client) -> Result<String, Error> {
    match first_known([PROCESS_INFO_3, PROCESS_INFO_2], |command| version_in(command, &client.request(command, &[])?)) {
        Err(Error::Refused(UNKNOWN_COMMAND)) => Ok(String::new()),
        result => result,
    }
}

pub(super) fn version_in(command: Command, reply: &[u8]) -> Result<String, Error> {
    const PID_AND_COOKIE: usize = 24;
    const STRINGS_BEFORE_VERSION: usize = 4;
    let mut fields = Cursor::new(reply);
    fields.skip(PID_AND_COOKIE + if command == PROCESS_INFO_3 { 4 } else { 0 }).ok_or(Error::Garbled)?;
    let version = std::iter::from_fn(|| fields.counted_string()).nth(STRINGS_BEFORE_VERSION).ok_or(Error::Garbled)?;
    // Some builds append their commit.
    Ok(version.split('+').next().unwrap_or_default().to_owned())
}

/// Gives the session's id and the connection on which its events arrive.
pub(super) fn collect_tracing(client: &Client, tracing: &Tracing) -> Result<(u64, Arc<Connection>), Error> {
    let commands = [COLLECT_TRACING_5, COLLECT_TRACING_4, COLLECT_TRACING_3, COLLECT_TRACING_2];
    let request = |command| client.request_stream(command, &tracing.encode(command), tracing.write_timeout);
    let (reply, connection) = first_known(commands, request)?;
    Ok((Cursor::new(&reply).u64().ok_or(Error::Garbled)?, connection))
}

fn first_known<T>(
    commands: impl IntoIterator<Item = Command>,
    request: impl Fn(Command) -> Result<T, Error>,
) -> Result<T, Error> {
    for command in commands {
        match request(command) {
            Err(Error::Refused(UNKNOWN_COMMAND)) => {}
            result => return result,
        }
    }
    Err(Error::Refused(UNKNOWN_COMMAND))
}

impl Tracing<'_> {
    fn encode(&self, command: Command) -> Vec<u8> {
        let since = |first: Command| command.1 >= first.1;
        let mut bytes = Vec::new();
        if since(COLLECT_TRACING_5) {
            bytes.extend(STREAMING_SESSION.to_le_bytes());
        }
        bytes.extend(self.buffer_megabytes.to_le_bytes());
        bytes.extend(NETTRACE_FORMAT.to_le_bytes());
        if since(COLLECT_TRACING_4) {
            bytes.extend(self.rundown_keywords.to_le_bytes());
        } else {
            bytes.push(u8::from(self.rundown_keywords != 0));
        }
        if since(COLLECT_TRACING_3) {
            bytes.push(self.stacks.into());
        }
        bytes.extend((self.providers.len() as u32).to_le_bytes());
        for provider in self.providers {
            let arguments = "";
            bytes.extend(provider.keywords.to_le_bytes());
            bytes.extend(provider.level.to_le_bytes());
            bytes.extend(counted_string(provider.name));
            bytes.extend(counted_string(arguments));
            if since(COLLECT_TRACING_5) {
                let is_allow_list = !provider.events.is_empty();
                bytes.push(is_allow_list.into());
                bytes.extend((provider.events.len() as u32).to_le_bytes());
                bytes.extend(provider.events.iter().flat_map(|id| id.to_le_bytes()));
            }
        }
        bytes
    }
}

pub(super) fn counted_string(text: &str) -> Vec<u8> {
    let units: Vec<u16> = text.encode_utf16().chain((!text.is_empty()).then_some(0)).collect();
    (units.len() as u32).to_le_bytes().into_iter().chain(units.into_iter().flat_map(u16::to_le_bytes)).collect()
}
