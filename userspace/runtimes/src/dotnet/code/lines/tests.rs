//! The pairing of events, with this process as the target and the PDB reader's sample as its assembly.

use super::*;
use crate::api::cursor::Cursor;
use crate::dotnet::code::map::tests::event;
use crate::dotnet::nettrace::writer::utf16;

const SAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../symbolize/src/pdb/samples");
const MODULE: u64 = 7;
/// `Sample.Work`, which is one statement on line 6.
const BODY: Body = Body { version: (1, 2), module: MODULE, token: 0x0600_0001, time: 0, start: 64, size: 8 };

fn sample() -> Option<Assembly> {
    let id = std::fs::read(format!("{SAMPLES}/Sample.pdb")).unwrap()[0x7c..][..16].to_vec();
    let path = utf16(&format!("{SAMPLES}/Renamed.dll"));
    let payload = [path, utf16(""), vec![0; 2], id, vec![0; 4], utf16(r"C:\obj\Sample.pdb")].concat();
    Assembly::decode(&mut Cursor::new(&payload))
}

fn map() -> IlMap {
    IlMap::decode(&event(&[(0, 0)], 0)).unwrap()
}

/// The lines that are reported after `events`, and once the rundown has ended. Nothing may be left.
fn lines_after(events: impl FnOnce(&Lines)) -> Vec<u32> {
    let lines = Lines::new(Arc::new(Process::open(std::process::id()).unwrap()), true);
    let queue = Queue::new(1 << 20);
    events(&lines);
    lines.end_rundown();
    lines.report(&queue);
    assert_eq!(lock(&lines.state).held_bytes, 0);
    let line = |fact| if let RuntimeFact::CodeLines(lines) = fact { lines.at(64).unwrap().1 } else { 0 };
    queue.drain().into_iter().map(line).collect()
}

fn list(lines: &Lines, body: Body) {
    lines.map_listed(map());
    lines.method_listed(body);
}

#[test]
fn methods_of_both_streams_wait_for_the_rundowns_modules() {
    let found = lines_after(|lines| {
        list(lines, BODY);
        list(lines, Body { module: MODULE + 1, ..BODY });
        lines.method_loaded(BODY);
        lines.method_mapped(map());
        lines.module_listed(MODULE, sample());
    });
    assert_eq!(found, [6, 6]);
}

#[test]
fn a_map_goes_only_with_its_own_compilation() {
    let found = lines_after(|lines| {
        lines.module_listed(MODULE, sample());
        list(lines, Body { version: (1, 3), ..BODY });
        lines.method_loaded(Body { version: (1, 3), ..BODY });
        lines.method_mapped(map());
    });
    assert_eq!(found, [0u32; 0]);
}

#[test]
fn the_rundown_is_not_believed_about_a_module_whose_id_has_passed_to_another() {
    let found = lines_after(|lines| {
        list(lines, BODY);
        lines.module_changed(MODULE, sample());
        list(lines, BODY);
        lines.module_listed(MODULE, sample());
    });
    assert_eq!(found, [0u32; 0]);
}

#[test]
fn a_pdb_past_the_room_for_all_gives_a_warning_and_no_lines() {
    let lines = Lines::new(Arc::new(Process::open(std::process::id()).unwrap()), true);
    let queue = Queue::new(1 << 20);
    lines.module_listed(MODULE, sample());
    lock(&lines.state).module_bytes = MAX_MODULE_BYTES;
    list(&lines, BODY);
    lines.report(&queue);
    assert!(matches!(&queue.drain()[..], [RuntimeFact::Warning(text)] if text.contains("did not fit")));
}
