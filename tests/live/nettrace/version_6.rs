//! Traces of the whole system. The events are a real runtime's, laid out as `dotnet-trace collect-linux` does it:
//! without keywords or a rundown, with native frames in the stacks, and with names from `Universal.System`.

use std::fs::File;
use std::path::Path;

use memsampler_runtimes::nettrace::Reader;

use super::json;
use crate::errors::assert_fails;
use crate::support::*;

const RUNTIME: &str = "Microsoft-Windows-DotNETRuntime";
const RUNDOWN: &str = "Microsoft-Windows-DotNETRuntimeRundown";
const LISTED_METHOD: u32 = 144;
const LIBRARY: &str = "/usr/share/dotnet/shared/Microsoft.NETCore.App/10.0.7/libcoreclr.so";
const IN_LIBRARY: u64 = 0x1800;
const IN_KERNEL: u64 = 0xffff_ffff_8100_0000;

#[derive(Default)]
struct Record {
    /// The provider, the id and the name.
    kind: (&'static str, u32, &'static str),
    pid: u64,
    time: u64,
    stack: Vec<u64>,
    payload: Vec<u8>,
}

fn varints(values: &[u64]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for mut value in values.iter().copied() {
        while value >= 0x80 {
            bytes.push(value as u8 | 0x80);
            value >>= 7;
        }
        bytes.push(value as u8);
    }
    bytes
}

fn sized(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    [&(bytes.as_ref().len() as u16).to_le_bytes(), bytes.as_ref()].concat()
}

fn block(kind: u32, content: &[u8]) -> Vec<u8> {
    [&(content.len() as u32 | kind << 24).to_le_bytes(), content].concat()
}

fn system(pid: u64, id: u32, name: &'static str, payload: &[Vec<u8>]) -> Record {
    Record { kind: ("Universal.System", id, name), pid, payload: payload.concat(), ..Record::default() }
}

/// From a method of the rundown, spelled as in a perf map.
fn symbol(pid: u64, method: &[u8]) -> Record {
    let start = u64::from_le_bytes(method[16..24].try_into().unwrap());
    let size = u32::from_le_bytes(method[24..28].try_into().unwrap());
    let units: Vec<u16> = method[36..].chunks_exact(2).map(|unit| u16::from_le_bytes([unit[0], unit[1]])).collect();
    let texts: Vec<String> = units.split(|&unit| unit == 0).map(String::from_utf16_lossy).collect();
    let parameters = &texts[2][texts[2].find('(').unwrap_or(0)..];
    let name = format!("void [Shop] {}::{}{parameters}[OptimizedTier1]", texts[0], texts[1]);
    system(pid, 4, "ProcessSymbol", &[varints(&[0, 0, start, start + u64::from(size)]), sized(name)])
}

/// The runtime's events in a trace of version 4, as those of process `pid`.
fn records_of(path: &Path, pid: u64, name: &str) -> Vec<Record> {
    let mut records = vec![
        system(pid, 0, "ExistingProcess", &[varints(&[1]), sized(name), sized("Unknown")]),
        system(pid, 3, "ProcessMapping", &[varints(&[0, 0x1000, 0x1fff, 0]), sized(LIBRARY), varints(&[0])]),
        Record { kind: ("Universal.Events", 1, "cpu"), pid, payload: vec![1], ..Record::default() },
    ];
    let mut reader = Reader::new(File::open(path).unwrap()).unwrap();
    let start = reader.trace().start;
    while reader.next_block().unwrap() {
        while let Some(event) = reader.next_event().unwrap() {
            match (event.metadata.provider.as_str(), event.metadata.event_id) {
                (RUNDOWN, LISTED_METHOD) => records.push(symbol(pid, event.payload)),
                (RUNTIME, id) => records.push(Record {
                    kind: (RUNTIME, id, "Unknown"),
                    pid,
                    time: event.timestamp.saturating_sub(start),
                    stack: [IN_KERNEL, IN_LIBRARY].into_iter().chain(event.stack()).chain([IN_LIBRARY]).collect(),
                    payload: event.payload.to_vec(),
                }),
                _ => {}
            }
        }
    }
    records
}

/// Every block of events has a sequence point, stacks, threads and labels of its own.
fn event_blocks(records: &[Record], kinds: &[(&str, u32, &str)]) -> Vec<u8> {
    let mut stacks = [1, records.len() as u32].map(u32::to_le_bytes).concat();
    let mut threads = Vec::new();
    let mut events = [&[20, 0, 1, 0][..], &[0; 16]].concat();
    let mut last_time = 0;
    for (index, record) in (1..).zip(records) {
        stacks.extend((8 * record.stack.len() as u32).to_le_bytes());
        stacks.extend(record.stack.iter().flat_map(|address| address.to_le_bytes()));
        threads.extend(sized(varints(&[index, 2, record.pid, 3, record.pid])));
        let kind = kinds.binary_search(&record.kind).unwrap() as u64 + 1;
        let delay = record.time - std::mem::replace(&mut last_time, record.time);
        events.push(0b1101_1111);
        events.extend(varints(&[kind, 0, 0, 0, index, index, delay, 1, record.payload.len() as u64]));
        events.extend(&record.payload);
    }
    let point = [0u32, 0, 1, 0].map(u32::to_le_bytes).concat();
    let labels = b"\x01\0\0\0\x01\0\0\0\x85\x01k\x01v";
    [block(4, &point), block(5, &stacks), block(6, &threads), block(8, labels), block(2, &events)].concat()
}

fn write_trace(path: &Path, mut records: Vec<Record>) {
    records.sort_by_key(|record| record.time);
    let kinds = Vec::from_iter(std::collections::BTreeSet::from_iter(records.iter().map(|record| record.kind)));
    let text = |text: &str| [varints(&[text.len() as u64]), text.into()].concat();
    let mut metadata = sized([]);
    for (number, (provider, id, name)) in (1..).zip(&kinds) {
        let row =
            [varints(&[number]), text(provider), varints(&[(*id).into()]), text(name), vec![0, 0], sized([7; 17])];
        metadata.extend(sized(row.concat()));
    }
    let clock = [0u64, 0, 0, 1_000_000_000, 8].map(u64::to_le_bytes).concat();
    let mut bytes = [b"Nettrace\0\0\0\0\x06\0\0\0\0\0\0\0".to_vec(), block(1, &clock), block(3, &metadata)].concat();
    bytes.extend(records.chunks(1000).flat_map(|records| event_blocks(records, &kinds)));
    bytes.extend(block(0, &[]));
    std::fs::write(path, bytes).unwrap();
}

#[test]
fn each_process_of_a_trace_has_its_own_allocations_and_collections() {
    let Some(_machine) = shared() else { return };
    let Some(version) = runtimes().last() else { return };
    let mut counted = 0;
    let (folder, busy) = nettrace(version, "Managed.Allocating", GC_VERBOSE, |target| counted = target.request()[0]);
    let (_folder, quiet) = nettrace(version, "Managed.Allocating", GC_COLLECT, |target| drop(target.request()));
    let path = folder.path().join("system.nettrace");
    let mut records = records_of(&quiet, 100, "Quiet");
    records.extend(records_of(&busy, 200, "Busy"));
    records.push(system(300, 0, "ExistingProcess", &[varints(&[1]), sized("sshd"), sized("Unknown")]));
    write_trace(&path, records);

    crate::managed::assert_allocations(|options| Folded::of(&path, options), counted);
    let [as_converted, as_written] = [&path, &busy].map(|path| json(path));
    assert_eq!(as_converted["process"]["comm"], "Busy");
    assert_eq!(as_converted["process"]["runtime"], ".NET 10.0.7");
    assert_eq!(as_converted["totals"]["gc-alloc"], as_written["totals"]["gc-alloc"]);
    assert_eq!(as_converted["gc"].as_array().unwrap().len(), as_written["gc"].as_array().unwrap().len());
    assert_eq!(as_converted["quality"]["lost_runtime_events"], 0);
    let text = report(&path, &[]).split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(
        text.contains("pid 200 (Busy), pid 100 (Quiet); --pid chooses one") && text.contains("(1) are not read"),
        "{text}"
    );

    let other: serde_json::Value = serde_json::from_str(&report(&path, &["--pid", "100", "-f", "json"])).unwrap();
    assert_eq!(other["totals"]["gc-alloc"], 0);
    assert_eq!(other["gc"].as_array().unwrap().len(), json(&quiet)["gc"].as_array().unwrap().len());
    assert_fails(
        &memsampler(&["report", path.to_str().unwrap(), "--pid", "300"]),
        1,
        "only of pid 200 (Busy), pid 100",
    );
    assert_fails(&memsampler(&["report", busy.to_str().unwrap(), "--pid", "0"]), 1, "change --pid");
}
