//! Compares the nettrace reader with PerfView's on the public traces in `MEMSAMPLER_NETTRACE_CORPUS`.
//!
//! Beside each `NAME.zip` lies `NAME.baseline.txt`, with a line for each type of event: `PROVIDER/NAME, COUNT, <XML>`.
//! The XML describes the first such event.

#![cfg(test)]

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use memsampler_runtimes::nettrace::Reader;

/// The runtime's events have no names in the stream. These are PerfView's, with each event's ids.
const IDS: &str = "Thread/Sample=0 AppDomainResourceManagement/ThreadCreated=85 Contention/Start=81 Contention/Stop=91
    GC=200,201 GC/AllocationTick=10 GC/BulkMovedObjectRanges=22 GC/FinalizersStart=14 GC/FinalizersStop=13
    GC/GenerationRange=23 GC/GlobalHeapHistory=205 GC/HeapStats=4 GC/MarkWithType=202 GC/PerHeapHistory=204
    GC/PinObjectAtGCTime=33 GC/RestartEEStart=7 GC/RestartEEStop=3 GC/Start=1 GC/Stop=2 GC/SuspendEEStart=9
    GC/SuspendEEStop=8 GC/Triggered=35 GC/PinPlugAtGCTime=199 Loader/AssemblyLoad=154 Loader/DomainModuleLoad=151
    Loader/ModuleLoad=152 Method/JittingStarted=145 Method/LoadVerbose=143 Method/R2RGetEntryPoint=159
    ThreadPool/Dequeue=62 ThreadPool/Enqueue=61 ThreadPoolWorkerThread/Start=50 ThreadPoolWorkerThread/Wait=57
    ThreadPoolWorkerThreadAdjustment/Adjustment=55 ThreadPoolWorkerThreadAdjustment/Sample=54
    ThreadPoolWorkerThreadAdjustment/Stats=56 Loader/AppDomainDCStop=158 Loader/AssemblyDCStop=156
    Loader/DomainModuleDCStop=152 Loader/ModuleDCStop=154 Method/DCStopComplete=146 Method/DCStopInit=148
    Runtime/Start=187 ExecutionCheckpointRundown/ExecutionCheckpointDCEnd=300";

/// Fields to compare: the event, the attribute, its offset in the payload, and its size or 0 for a string.
const FIELDS: &[(&str, &str, usize, usize)] = &[
    ("GC/Start", "Count", 0, 4),
    ("GC/AllocationTick", "TypeName", 26, 0),
    ("GC/HeapStats", "GenerationSize1", 16, 8),
    ("GC/HeapStats", "GCHandleCount", 88, 4),
    ("GC/PerHeapHistory", "ExtraGen0Commit", 74, 8),
    ("Method/LoadVerbose", "MethodStartAddress", 16, 8),
    ("Method/LoadVerbose", "MethodNamespace", 36, 0),
    ("Method/R2RGetEntryPoint", "MethodNamespace", 8, 0),
    ("Loader/ModuleDCStop", "ModuleILPath", 24, 0),
    ("ProcessInfo", "CommandLine", 0, 0),
    ("TestEvent2", "arg0", 0, 4),
    ("ExecutionCheckpointRundown/ExecutionCheckpointDCEnd", "Name", 2, 0),
];

/// PerfView keeps these to itself, to name code with: IL maps and the rundown's methods.
const UNLISTED: &[(&str, &str)] = &[
    ("Microsoft-Windows-DotNETRuntime", "190"),
    ("Microsoft-Windows-DotNETRuntimeRundown", "144"),
    ("Microsoft-Windows-DotNETRuntimeRundown", "150"),
];

struct Seen {
    count: u64,
    milliseconds: f64,
    thread: u64,
    payload: Vec<u8>,
}

/// By provider, and by name or else id.
fn read(trace: &[u8]) -> BTreeMap<(String, String), Seen> {
    let mut reader = Reader::new(trace).unwrap();
    let trace = reader.trace();
    let mut types = BTreeMap::new();
    while reader.next_block().unwrap() {
        while let Some(event) = reader.next_event().unwrap() {
            let metadata = event.metadata;
            let name = if metadata.name.is_empty() { metadata.event_id.to_string() } else { metadata.name.clone() };
            let milliseconds = (event.timestamp as f64 - trace.start as f64) * 1e3 / trace.ticks_per_second as f64;
            let this = || Seen { count: 0, milliseconds, thread: event.thread, payload: event.payload.to_vec() };
            let first = types.entry((metadata.provider.clone(), name)).or_insert_with(this);
            if milliseconds < first.milliseconds {
                *first = Seen { count: first.count, ..this() };
            }
            first.count += 1;
        }
    }
    types
}

fn attribute<'a>(xml: &'a str, name: &str) -> &'a str {
    xml.split_once(&format!(" {name}=")).unwrap().1.split('"').nth(1).unwrap()
}

fn check_field(payload: &[u8], size: usize, expected: &str) {
    if size == 0 {
        let units = payload.chunks_exact(2).map(|unit| u16::from_le_bytes([unit[0], unit[1]]));
        assert_eq!(String::from_utf16_lossy(&units.take_while(|&unit| unit != 0).collect::<Vec<_>>()), expected);
    } else {
        let decimal = expected.replace(',', "").parse();
        let number = expected.strip_prefix("0x").map_or(decimal, |hex| i64::from_str_radix(hex, 16)).unwrap();
        assert_eq!(payload[..size], number.to_le_bytes()[..size]);
    }
}

fn check(archive: &Path) {
    let unzipped = Command::new("unzip").arg("-p").arg(archive).output().expect("unzip is installed");
    let mut types = read(&unzipped.stdout);
    let baseline = std::fs::read_to_string(archive.with_extension("baseline.txt")).unwrap();
    for line in baseline.trim_start_matches('\u{feff}').lines() {
        let [event, count, xml] = line.splitn(3, ", ").collect::<Vec<_>>()[..] else { panic!("bad line: {line}") };
        let (provider, name) = event.split_once('/').unwrap();
        let ids = IDS.split_whitespace().find_map(|entry| entry.strip_prefix(name)?.strip_prefix('='));
        let keys = ids.unwrap_or(name.split('/').next().unwrap()).split(',');
        let seen: Vec<_> = keys.filter_map(|key| types.remove(&(provider.to_owned(), key.to_owned()))).collect();
        assert_eq!(seen.iter().map(|seen| seen.count).sum::<u64>().to_string(), count, "{event}");
        let first = seen.iter().min_by(|a, b| a.milliseconds.total_cmp(&b.milliseconds)).unwrap();
        assert!((first.milliseconds - attribute(xml, "MSec").parse::<f64>().unwrap()).abs() < 1e-4, "{event}");
        assert_eq!(first.thread.to_string(), attribute(xml, "TID"), "{event}");
        for &(_, field, offset, size) in FIELDS.iter().filter(|field| field.0 == name) {
            check_field(&first.payload[offset..], size, attribute(xml, field));
        }
    }
    types.retain(|(provider, id), _| !UNLISTED.contains(&(provider, id)));
    let extra: Vec<_> = types.iter().map(|(key, seen)| (key, seen.count)).collect();
    assert!(extra.is_empty(), "{} has events that its baseline lacks: {extra:?}", archive.display());
}

#[test]
fn agrees_with_the_baselines() {
    let Some(folder) = std::env::var_os("MEMSAMPLER_NETTRACE_CORPUS").filter(|folder| !folder.is_empty()) else {
        println!("SKIPPED: set MEMSAMPLER_NETTRACE_CORPUS to a folder of zipped traces and their baselines");
        return;
    };
    let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let archives: Vec<_> = paths.filter(|path| path.extension().is_some_and(|extension| extension == "zip")).collect();
    assert!(!archives.is_empty(), "the corpus has no traces");
    archives.iter().for_each(|archive| check(archive));
}
