//! Measures a process from outside, without hooking or stopping it: through `/proc`, or in its core file.

mod cgroup;
mod holdings;
mod lazy_free;
mod machine;
mod malloc;
mod owners;
mod pagemap;
mod parts;
mod readers;
mod reading;
mod stacks;
mod torn;

use std::io;
use std::sync::Arc;

use memsampler_facts::ledger::Ledger;
use memsampler_process::{Core, Process, now};
use memsampler_runtimes::api::resident_memory::runs_within;

pub use machine::HugePages;
pub use pagemap::resident_runs;
use readers::{PageScan, Readers};
pub use reading::Reading;

const ATTEMPTS: u32 = 3;

/// Takes repeated measurements of one process.
pub struct Census {
    process: Arc<Process>,
    readers: Readers,
}

impl Census {
    /// Reads nothing yet.
    pub fn new(process: Arc<Process>) -> Self {
        Self { process, readers: Readers::default() }
    }

    /// Takes one measurement. Fails if the process is exiting, since its mappings are then disappearing.
    pub fn take(&mut self) -> io::Result<Reading> {
        // If the memory moves during every attempt, the last reading is used as it is.
        for _ in 1..ATTEMPTS {
            let reading = self.read()?;
            if !torn::is_torn(&self.process, &reading) {
                return Ok(reading);
            }
        }
        self.read()
    }

    fn read(&mut self) -> io::Result<Reading> {
        let process = &*self.process;
        let started = now();
        let address_space = process.address_space();
        let mappings = process.smaps()?;
        let resident = pagemap::resident_runs(process, &mappings)?;
        let copied = pagemap::copied_runs(process, &mappings)?;
        let finished = now();
        let lazy = lazy_free::locate(process, &mappings, &resident)?;
        let guards = pagemap::guard_runs(process, mappings.iter().filter(|one| stacks::glibc::may_hold_stacks(one)))?;
        let scan = PageScan { started, finished, copied, lazy, guards };
        let memory = process.memory()?;
        let mut reading =
            self.readers.read(&process.view(&memory, &mappings, &resident), scan, machine::ledger(process));
        reading.scan.resident = resident;

        let status = process.status()?;
        let ledger = &mut reading.ledger;
        // The kernel gives no memory figures for a process that has let go of its memory.
        ledger.peak_rss = status.peak_rss.ok_or_else(|| io::Error::other("the process is exiting"))?;
        ledger.threads = status.threads;
        ledger.transferred = process.io().map_or(0, |io| io.read_bytes + io.write_bytes);
        ledger.cgroup = cgroup::state(process);
        if address_space.is_gone() {
            return Err(io::Error::other("the process has just exited or started another program; try again"));
        }
        Ok(reading)
    }
}

/// Measures the process in a core file. That tells nothing of its peak, its cgroup or its machine.
pub fn census_of_core(core: &Core) -> Reading {
    let target = core.view();
    let written = target.mappings.iter().filter(|mapping| mapping.is_private_file() && mapping.usage.anonymous > 0);
    let copied = written.flat_map(|mapping| runs_within(target.resident, mapping.start..mapping.end)).collect();
    let scan = PageScan { started: now(), finished: now(), copied, ..PageScan::default() };
    let ledger = Ledger { threads: core.threads().len() as u32, ..Ledger::default() };
    let mut reading = Readers::default().read(&target, scan, ledger);
    reading.scan.resident = target.resident.to_vec();
    reading
}
