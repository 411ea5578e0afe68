//! Names from `jcmd PID Compiler.perfmap`, for the compiled methods that have been seen on stacks.
//!
//! The map is a snapshot, and addresses are reused. So an entry is believed only for a compilation that was seen before
//! the map was asked for, and still has its address afterwards.

use std::io::{BufRead, BufReader, Read};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::jvm::hotspot::{Unnamed, Vm, names};
use memsampler_facts::runtime::{Code, RuntimeFact};
use memsampler_facts::units::size;
use memsampler_process::{Headroom, Mapping, Process};
use rustc_hash::FxHashMap;

use super::attach::{self, Error, Request, TempFile};
use crate::api::options::RundownPolicy;
use crate::api::poller::{LONGEST_SLEEP, SHORT_TICK, TICK, Target};

/// The JIT compiler cannot install code while the map is written, which may take one part in this many of the time.
const SHARE: u32 = 100;
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const PAUSE_AMONG_MANY: Duration = Duration::from_secs(30);
/// The watcher allows three seconds for all pollers to finish.
const LAST_WAIT: Duration = Duration::from_millis(2500);
/// A full code cache of the default size makes about 20 MB.
const MAX_BYTES: u64 = 256 << 20;
const MAX_LINE: u64 = 16 << 10;

enum Stage {
    Idle,
    StartingListener(TempFile),
    Asked { request: Request, map: TempFile, wanted: Vec<Unnamed> },
    Ended,
}

pub(super) struct PerfMapRequests {
    target: Target,
    vm: Arc<Vm>,
    stage: Stage,
    /// When the stage began.
    since: Instant,
    next: Instant,
    /// The listener's thread starts a moment before it has a socket.
    lacks_socket_since: Option<Instant>,
}

/// The map may go to a tmpfs, where it counts as the process's memory, and the JVM starts a thread to write it.
fn check_headroom(process: &Process) -> Result<(), String> {
    const LISTENER_BYTES: u64 = 2 << 20;
    const CODE_PER_MAP_BYTE: u64 = 5;
    let mappings = process.maps().unwrap_or_default();
    let code = mappings.iter().filter(|mapping| mapping.executable && mapping.is_anonymous());
    let needed = LISTENER_BYTES + code.map(Mapping::size).sum::<u64>() / CODE_PER_MAP_BYTE;
    let headroom = Headroom::of(process);
    if needed > headroom.spare() {
        return Err(format!("a perf map could take {} in the process, but {headroom}", size(needed)));
    }
    Ok(())
}

impl PerfMapRequests {
    pub fn new(target: Target, vm: Arc<Vm>) -> Self {
        let since = Instant::now();
        if vm.release() < 17 {
            target.queue.push(RuntimeFact::Warning(
                "Java frames have no names: this JVM writes no perf map; use JDK 17 or later".into(),
            ));
        }
        let stage = if vm.release() < 17 { Stage::Ended } else { Stage::Idle };
        Self { target, vm, stage, since, next: since, lacks_socket_since: None }
    }

    /// Gives the time until the next poll.
    pub fn poll(&mut self) -> Duration {
        let stage = std::mem::replace(&mut self.stage, Stage::Ended);
        match self.advance(stage) {
            Ok(stage) => self.stage = stage,
            Err(Error::NotReady) => self.stage = Stage::Idle,
            Err(_) if self.target.process.has_exited() => {}
            Err(error) => self.warn(&error.to_string()),
        }
        match self.stage {
            Stage::Ended => LONGEST_SLEEP,
            Stage::Idle if self.target.options.is_one_of_many => PAUSE_AMONG_MANY,
            Stage::Idle => TICK,
            _ => (self.since.elapsed() / 4).clamp(SHORT_TICK, SHORTEST_PAUSE),
        }
    }

    fn warn(&self, cause: &str) {
        self.target.queue.push(RuntimeFact::Warning(format!("some Java frames have no names: {cause}")));
    }

    fn advance(&mut self, stage: Stage) -> Result<Stage, Error> {
        let is_due =
            || self.vm.has_unnamed() && Instant::now() >= self.next && self.target.connections.generation().is_some();
        match stage {
            Stage::Idle if is_due() => self.ask(),
            Stage::StartingListener(_) if attach::has_listener(&self.target.process) => Ok(Stage::Idle),
            Stage::Asked { mut request, map, wanted } => {
                if !request.is_done()? {
                    return Ok(Stage::Asked { request, map, wanted });
                }
                self.next = Instant::now() + (self.since.elapsed() * SHARE).clamp(SHORTEST_PAUSE, LONGEST_SLEEP);
                self.name(&map.file, wanted);
                Ok(Stage::Idle)
            }
            pending => Ok(pending),
        }
    }

    fn ask(&mut self) -> Result<Stage, Error> {
        let process = &self.target.process;
        let status = self.target.process.status()?;
        if status.stopped {
            return Err(Error::NotReady);
        }
        if self.target.options.rundown != RundownPolicy::On {
            check_headroom(process).map_err(Error::NoHeadroom)?;
        }
        self.since = Instant::now();
        if !attach::has_listener(process) {
            return attach::start_listener(process, &status, &self.vm).map(Stage::StartingListener);
        }
        // Before JDK 23 the name is fixed. Making the file first keeps the JVM from overwriting another's.
        let takes_path = self.vm.release() >= 23;
        let name = match takes_path {
            true => format!(".memsampler-{}-{}.map", status.own_pid, memsampler_process::now()),
            false => format!("perf-{}.map", status.own_pid),
        };
        let map = TempFile::create(process, &status, name)?;
        let command = format!("Compiler.perfmap {}", if takes_path { map.path() } else { String::new() });
        let request = match Request::connect(process, &status) {
            Err(Error::NoSocket) if self.lacks_socket_since.get_or_insert(self.since).elapsed() < SHORTEST_PAUSE => {
                return Err(Error::NotReady);
            }
            connected => connected?,
        };
        let wanted = self.vm.take_unnamed();
        request.send(command.trim_end())?;
        Ok(Stage::Asked { request, map, wanted })
    }

    fn name(&self, map: impl Read, mut wanted: Vec<Unnamed>) {
        wanted.retain(|method| self.vm.still_has(method));
        let mut numbers: FxHashMap<u64, Vec<u64>> = FxHashMap::default();
        wanted.iter().for_each(|method| numbers.entry(method.code).or_default().push(method.number));
        each_entry(map, |start, entry| {
            let Some((numbers, name)) =
                numbers.remove(&start).and_then(|found| Some((found, names::of_perf_map(entry)?)))
            else {
                return;
            };
            for start in numbers {
                let is_stub = name.is_stub;
                let code = Code { time: 0, start, size: Some(1), name: name.text.clone(), is_stub, is_dynamic: false };
                self.target.queue.push(RuntimeFact::CodeLoaded(code));
            }
        });
    }

    /// Asks once more for what is still unnamed.
    pub fn finish(&mut self) {
        let deadline = Instant::now() + LAST_WAIT;
        while !self.is_settled() && Instant::now() < deadline {
            self.next = Instant::now();
            self.poll();
            self.target.process.wait_for_exit(SHORT_TICK);
        }
        self.give_up();
    }

    fn is_settled(&self) -> bool {
        let has_nothing_to_ask = || !self.vm.has_unnamed() || self.target.connections.generation().is_none();
        self.target.process.has_exited()
            || matches!(self.stage, Stage::Ended)
            || (matches!(self.stage, Stage::Idle) && has_nothing_to_ask())
    }

    fn give_up(&mut self) {
        let process = &self.target.process;
        match std::mem::replace(&mut self.stage, Stage::Ended) {
            _ if process.has_exited() => {}
            // Without the file, the signal that is still on its way would print a thread dump.
            Stage::StartingListener(trigger) if !attach::has_listener(process) => {
                self.warn(&format!("the JVM has not answered; delete its {} once it runs again", trigger.path()));
                trigger.keep();
            }
            Stage::Asked { map, .. } => {
                self.warn(&format!("the JVM has not answered; if it writes its {} later, delete that", map.path()));
            }
            Stage::Idle | Stage::StartingListener(_) if self.vm.has_unnamed() => {
                self.warn("the JVM was not ready to be asked")
            }
            _ => {}
        }
    }
}

impl Drop for PerfMapRequests {
    fn drop(&mut self) {
        self.give_up();
    }
}

/// The start and the name in each whole line of the form `0xSTART 0xSIZE NAME`.
fn each_entry(map: impl Read, mut take: impl FnMut(u64, &str)) {
    let mut map = BufReader::new(map.take(MAX_BYTES));
    let mut line = Vec::new();
    while map.by_ref().take(MAX_LINE).read_until(b'\n', &mut line).is_ok_and(|count| count > 0) {
        let entry = || {
            let (start, rest) = str::from_utf8(line.strip_suffix(b"\n")?).ok()?.split_once(' ')?;
            Some((u64::from_str_radix(start.strip_prefix("0x")?, 16).ok()?, rest.split_once(' ')?.1))
        };
        if let Some((start, name)) = entry() {
            take(start, name);
        }
        if !line.ends_with(b"\n") && map.skip_until(b'\n').is_err() {
            return;
        }
        line.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn takes_only_whole_lines() {
        let long = "0x1 0x1 ".repeat(MAX_LINE as usize);
        let map =
            format!("0x10 0x8 void a.B.c(int, int)\nnonsense\n{long}\n0x20 0x8 Interpreter\n0x30 0x8 void a.B.cu");
        let mut entries = Vec::new();
        each_entry(map.as_bytes(), |start, name| entries.push((start, name.to_owned())));
        assert_eq!(entries, [(0x10, "void a.B.c(int, int)".to_owned()), (0x20, "Interpreter".to_owned())]);
    }
}
