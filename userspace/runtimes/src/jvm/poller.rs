//! Finds a JVM in a process, reports its version and settings, and asks it for the names that its tables do not give.

use std::sync::Arc;

use crate::jvm::hotspot::{Error, Vm, is_libjvm};
use memsampler_facts::runtime::RuntimeFact;

use super::perf_map::PerfMapRequests;
use crate::api::options::RundownPolicy;
use crate::api::poller::{Poller, Progress, SearchSchedule, TICK, Target};

const COLLECTORS: [&str; 6] = ["G1", "Parallel", "Serial", "Z", "Shenandoah", "Epsilon"];

enum State {
    Searching {
        search: SearchSchedule,
        has_library: bool,
        was_in_swap: bool,
    },
    /// The JVM is kept so that the census and the unwinder need not read its tables again.
    Read {
        _vm: Arc<Vm>,
    },
    Asked(Box<PerfMapRequests>),
    Unsupported,
}

pub(super) struct Jvm {
    target: Target,
    state: State,
}

impl Jvm {
    pub fn new(target: Target) -> Self {
        Self {
            state: State::Searching { search: SearchSchedule::new(&target), has_library: false, was_in_swap: false },
            target,
        }
    }

    fn look(&mut self) {
        let Target { process, options, queue, .. } = &self.target;
        let State::Searching { has_library, was_in_swap, .. } = &mut self.state else { return };
        let mappings = process.maps().unwrap_or_default();
        *has_library = mappings.iter().any(is_libjvm);
        let warn = |text: &str| queue.push(RuntimeFact::Warning(text.to_owned()));
        let vm = match Vm::find(process, &mappings) {
            Ok(vm) => vm,
            Err(Error::NotStarted) => return,
            Err(Error::InSwap) => {
                if !std::mem::replace(was_in_swap, true) {
                    warn(
                        "this JVM's tables are in swap, and to read them would add to its memory, so its heap is not in \
                         the ledger and its frames have no names; run it without swap",
                    );
                }
                return;
            }
            Err(Error::Unsupported) => {
                queue.push(RuntimeFact::Identified("Java".to_owned()));
                warn(
                    "this JVM's tables cannot be read, so its heap is not in the ledger, and its frames have names only if \
                     it writes a perf map; run it on a HotSpot JDK 17 or later, or start it with -XX:+PreserveFramePointer",
                );
                self.state = State::Unsupported;
                return;
            }
        };
        queue.push(RuntimeFact::Identified(vm.name().to_owned()));
        settings(&vm).for_each(|(key, value)| queue.push(RuntimeFact::Setting(key.to_owned(), value)));
        if let Some(limit) = limit_of_stacks(&vm).filter(|_| options.names) {
            warn(limit);
        }
        if options.allocations.is_some() || !options.events.is_empty() {
            warn(
                "--gc-alloc and --event record nothing from a JVM; for its heap's allocations, use `jcmd PID JFR.start`",
            );
        }
        self.state = match options.names && options.rundown != RundownPolicy::Off && !vm.knows_names() {
            true => State::Asked(Box::new(PerfMapRequests::new(self.target.clone(), vm))),
            false => State::Read { _vm: vm },
        };
    }
}

fn settings(vm: &Vm) -> impl Iterator<Item = (&'static str, String)> {
    let collector = COLLECTORS.into_iter().find(|name| vm.switch(&format!("Use{name}GC")) == Some(true));
    // A limit that is not set is zero, or the largest possible value.
    let limit = |flag| Some((flag, vm.size(flag).filter(|&bytes| (1..1 << 48).contains(&bytes))?.to_string()));
    let limits = ["MaxHeapSize", "MaxDirectMemorySize", "MaxMetaspaceSize"].map(limit);
    let explicit =
        vm.switch("DisableExplicitGC").filter(|&is_on| is_on).map(|_| ("DisableExplicitGC", "on".to_owned()));
    [collector.map(|name| ("GC", name.to_owned())), explicit].into_iter().chain(limits).flatten()
}

fn limit_of_stacks(vm: &Vm) -> Option<&'static str> {
    if vm.knows_frames() {
        None
    } else if vm.switch("PreserveFramePointer") == Some(true) {
        Some("interpreted Java methods have no names, since this JVM's frames cannot be read")
    } else {
        Some(
            "stacks end at their first compiled Java method, since this JVM's frames cannot be read; \
             for whole stacks, start it with -XX:+PreserveFramePointer",
        )
    }
}

impl Poller for Jvm {
    fn poll(&mut self, _is_named: bool) -> Progress {
        if let State::Searching { search, .. } = &mut self.state
            && search.start_if_due()
        {
            self.look();
        }
        // A JVM's perf map is a snapshot, so one that is lying about must not be read as if it were a log.
        let named = Progress { gives_names: true, ..Progress::IDLE };
        match &mut self.state {
            State::Searching { search, has_library, .. } => {
                Progress { gives_names: *has_library, pause: search.pause().max(TICK), ..named }
            }
            State::Read { .. } => named,
            State::Asked(requests) => Progress { pause: requests.poll(), ..named },
            State::Unsupported => Progress::IDLE,
        }
    }

    fn look_again(&mut self) {
        if let State::Searching { search, .. } = &mut self.state {
            *search = SearchSchedule::anew(&self.target);
        }
    }

    fn finish(&mut self, _is_named: bool) {
        if let State::Asked(requests) = &mut self.state {
            requests.finish();
        }
    }
}
