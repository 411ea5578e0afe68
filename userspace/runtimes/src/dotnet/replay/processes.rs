//! Lists the processes in a trace that may have many.

use std::collections::BTreeMap;
use std::io::Read;

use super::system;
use crate::api::trace::TracedProcess;
use crate::dotnet::nettrace::{Error, Reader};

/// Past this many, further processes get no name, or are not listed.
const MAX_PROCESSES: usize = 1 << 16;

/// Lists the processes, the one with the most events first. A damaged trace is read up to the damage.
pub(super) fn traced_processes(input: &mut dyn Read) -> Result<Vec<TracedProcess>, Error> {
    let mut reader = Reader::new(input)?;
    let mut names = BTreeMap::new();
    let mut counts: BTreeMap<u32, u64> = BTreeMap::new();
    while reader.next_block().unwrap_or(false) {
        while let Ok(Some(event)) = reader.next_event() {
            if let Some(name) = system::process_name(&event).filter(|_| names.len() < MAX_PROCESSES) {
                names.insert(event.pid, name);
            }
            let fits = counts.len() < MAX_PROCESSES || counts.contains_key(&event.pid);
            if fits && ![system::PROVIDER, system::SAMPLE_PROVIDER].contains(&&*event.metadata.provider) {
                *counts.entry(event.pid).or_default() += 1;
            }
        }
    }
    let describe = |(pid, events)| TracedProcess { pid, name: names.remove(&pid).unwrap_or_default(), events };
    let mut processes: Vec<TracedProcess> = counts.into_iter().map(describe).collect();
    processes.sort_by_key(|process| std::cmp::Reverse(process.events));
    Ok(processes)
}
