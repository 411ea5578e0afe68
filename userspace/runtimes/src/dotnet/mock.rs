//! A stand-in for a .NET 8 runtime, for tests.
//!
//! The peer of the socket must be the target, so the mock is a separate process: the test binary, run again with
//! [`ROLE`] set.

use std::io::{BufRead, BufReader, Lines, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::process::{Child, Stdio};
use std::sync::Arc;

use memsampler_process::Process;

use super::code::change;
use super::commands::{COLLECT_TRACING_2, PROCESS_INFO_2, STOP_TRACING, counted_string};
use super::ipc::{self, HEADER_SIZE, REPLY_ERROR, REPLY_OK, UNKNOWN_COMMAND};
use super::providers::RUNTIME_PROVIDER;
use super::rundown::listing;
use crate::dotnet::nettrace::writer::{TestEvent, Writer, longs, utf16, words};

const ROLE: &str = "MEMSAMPLER_MOCK_RUNTIME";
/// The number of events that the role "flood" sends, which is more than the queue holds.
pub(super) const FLOOD: u64 = 40_000;

pub(super) struct Mock {
    pub process: Arc<Process>,
    pub directory: tempfile::TempDir,
    child: Child,
    log: Lines<BufReader<std::process::ChildStderr>>,
}

impl Mock {
    /// Starts the mock as a child process. The child runs the calling test again, and becomes the mock when it reaches
    /// this call.
    pub fn start(role: &str, temporary_directory: &str) -> Self {
        if let Ok(role) = std::env::var(ROLE) {
            let runtime = std::thread::Builder::new().name(".NET Finalizer".into());
            runtime.spawn(move || serve(&role)).unwrap();
            let _ = std::io::stdin().read(&mut [0]);
            std::process::exit(0);
        }
        let directory = tempfile::tempdir().unwrap();
        std::fs::create_dir_all(directory.path().join(temporary_directory)).unwrap();
        let mut child = std::process::Command::new(std::env::current_exe().unwrap())
            .args(["--exact", "--nocapture", std::thread::current().name().unwrap()])
            .envs([(ROLE, role), ("TMPDIR", temporary_directory), ("DOTNET_PerfMapJitDumpPath", ".")])
            .envs((role == "limited").then_some(("DOTNET_GCHeapHardLimit", "1000")))
            .current_dir(&directory)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let log = BufReader::new(child.stderr.take().unwrap()).lines();
        let mut mock = Self { process: Arc::new(Process::open(child.id()).unwrap()), directory, child, log };
        mock.expect("listening");
        mock
    }

    /// Waits for the next thing that the runtime does.
    pub fn expect(&mut self, line: &str) {
        assert_eq!(self.log.next().unwrap().unwrap(), line);
    }
}

impl Drop for Mock {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn serve(role: &str) {
    let myself = Process::open(std::process::id()).unwrap();
    let key = if role == "other key" { 0 } else { myself.start_ticks().unwrap() };
    let mut path = format!("{}/dotnet-diagnostic-{}-{key}-socket", std::env::var("TMPDIR").unwrap(), myself.pid());
    path.truncate(107);
    let listener = UnixListener::bind(Path::new(&path)).unwrap();
    if role == "chrooted" {
        map_assembly_and_chroot();
    }
    eprintln!("listening");
    // Each session's stream, and whether it wants a rundown. Its id is its index.
    let mut sessions: Vec<Option<(UnixStream, Writer, bool)>> = Vec::new();
    let mut unanswered = Vec::new();
    for mut socket in listener.incoming().flatten() {
        let Some((command, payload)) = read_command(&mut socket) else { continue };
        let mut reply = |kind, payload: &[u8]| drop(socket.write_all(&ipc::message(kind, payload).unwrap()));
        match (role, command) {
            ("silent", _) => unanswered.push(socket),
            ("garbage", _) => drop(socket.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n")),
            (_, PROCESS_INFO_2) => {
                let strings = ["dotnet Shop.dll", "Linux", "x64", "Shop", "8.0.15+abc"].map(counted_string);
                reply(REPLY_OK, &[vec![0; 24], strings.concat()].concat());
            }
            (_, COLLECT_TRACING_2) => {
                reply(REPLY_OK, &longs(&[sessions.len() as u64]));
                let mut writer = Writer::new(4);
                let wants_rundown = payload[8] != 0;
                if role == "damaged" {
                    writer.bytes.push(0xff);
                }
                if role == "eager" {
                    writer.events(&[event(RUNTIME_PROVIDER, 0, Vec::new())]);
                    socket.write_all(&std::mem::take(&mut writer.bytes)).unwrap();
                } else if role == "flood" {
                    let name = "x".repeat(900);
                    (0..FLOOD).for_each(|index| {
                        writer.events(&[method(RUNTIME_PROVIDER, change::METHOD_LOAD, index, &name)])
                    });
                    socket.write_all(&std::mem::take(&mut writer.bytes)).unwrap();
                } else if role == "damaged" {
                    socket.write_all(&writer.bytes).unwrap();
                }
                eprintln!("start {}", sessions.len());
                sessions.push(Some((socket, writer, wants_rundown)));
            }
            (_, STOP_TRACING) => {
                let (mut stream, mut writer, wants_rundown) = sessions[usize::from(payload[0])].take().unwrap();
                if wants_rundown {
                    writer.events(&[method(listing::PROVIDER, listing::METHOD, 0x1000, "Old")]);
                    if role == "limited" {
                        writer.events(&[event(listing::PROVIDER, listing::GC_SETTINGS, vec![0; 48])]);
                    }
                    writer.drop_events(1, if role == "lossy" { 3 } else { 0 });
                    writer.events(&[event(listing::PROVIDER, listing::COMPLETE, Vec::new())]);
                } else if role != "flood" {
                    writer.events(&[method(RUNTIME_PROVIDER, change::METHOD_LOAD, 0x2000, "Last")]);
                }
                let _ = stream.write_all(&if role == "flood" { Vec::new() } else { writer.finish() });
                reply(REPLY_OK, &payload);
                eprintln!("stop {}", payload[0]);
            }
            _ => reply(REPLY_ERROR, &words(&[UNKNOWN_COMMAND])),
        }
    }
}

#[allow(unsafe_code, reason = "only mmap makes a mapping")]
fn map_assembly_and_chroot() {
    let file = std::fs::File::create_new("Shop.dll").unwrap();
    // SAFETY: the mapping is a new one, and nothing refers to it.
    unsafe { libc::mmap(std::ptr::null_mut(), 1, libc::PROT_NONE, libc::MAP_PRIVATE, file.as_raw_fd(), 0) };
    std::os::unix::fs::chroot(".").unwrap();
}

fn read_command(socket: &mut UnixStream) -> Option<(ipc::Command, Vec<u8>)> {
    let mut header = [0; HEADER_SIZE];
    socket.read_exact(&mut header).ok()?;
    let (command, size) = ipc::parse_header(&header)?;
    let mut payload = vec![0; size];
    socket.read_exact(&mut payload).ok()?;
    Some((command, payload))
}

fn event(provider: &str, id: u32, payload: Vec<u8>) -> TestEvent {
    TestEvent { provider: provider.into(), id, thread: 1, timestamp: 77, payload, ..TestEvent::default() }
}

fn method(provider: &str, id: u32, start: u64, name: &str) -> TestEvent {
    let parts = [longs(&[0, 0, start]), words(&[16, 0, 0]), utf16("Shop.Cart"), utf16(name), utf16("void  (int32)")];
    event(provider, id, parts.concat())
}
