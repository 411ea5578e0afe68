//! Tests of [`LiveMemory`] on a real process.

use std::io::{Read, Write};
use std::os::unix::fs::FileExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use super::{Page, TargetMemory};
use crate::{Mapping, Process, keyed_number, page_size};

/// A `cat` that has echoed a byte and waits for the next. It ends when the child is dropped.
fn idle_process() -> (Child, Process) {
    let mut child = Command::new("cat").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    child.stdin.as_mut().unwrap().write_all(b"x").unwrap();
    child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    let process = Process::open(child.id()).unwrap();
    let start = Instant::now();
    while process.stat().unwrap().state != 'S' {
        assert!(start.elapsed() < Duration::from_secs(90));
        std::thread::yield_now();
    }
    (child, process)
}

fn bytes(process: &Process, file: &str, key: &str) -> u64 {
    keyed_number(&process.read_proc(file).unwrap(), key).unwrap()
}

#[test]
fn whole_files_are_read_rightly_and_no_page_is_added() {
    let (_child, process) = idle_process();
    let memory = process.memory().unwrap();
    let mut files = process.maps().unwrap();
    files.retain(|mapping| mapping.readable && mapping.file_name().starts_with("libc.so"));
    let resident = bytes(&process, "smaps_rollup", "Rss");

    let copy = |mapping: &Mapping| {
        let mut bytes = vec![0; mapping.size() as usize];
        memory.read_exact(mapping.start, &mut bytes).unwrap();
        bytes
    };
    let copies: Vec<_> = files.iter().map(copy).collect();
    assert!(bytes(&process, "smaps_rollup", "Rss") <= resident);

    for (mapping, copy) in files.iter().zip(copies) {
        let mut truth = vec![0; copy.len()];
        process.open_proc("mem").unwrap().read_exact_at(&mut truth, mapping.start).unwrap();
        assert!(copy == truth, "{mapping:?}");
    }
    // The plain reads show that there were absent pages.
    assert!(bytes(&process, "smaps_rollup", "Rss") > resident);
}

#[test]
fn an_untouched_anonymous_page_is_absent_and_ends_a_read() {
    let (_child, process) = idle_process();
    let memory = process.memory().unwrap();
    let stack = process.maps().unwrap().into_iter().find(|mapping| mapping.name == "[stack]").unwrap();
    assert_eq!(memory.read(stack.start, &mut [0; 8]), 0);
    assert_eq!(memory.page(stack.start), Page::Absent);
    assert_eq!(memory.page(stack.end - 1), Page::Present);
    assert_eq!(memory.read(stack.end - 5, &mut vec![0; 2 * page_size() as usize]), 5);
    for wild in [0, 1 << 55, u64::MAX - 3] {
        assert_eq!(memory.read(wild, &mut [0; 8]), 0);
        assert_eq!(memory.page(wild), Page::Absent);
    }
}

#[test]
fn nothing_is_read_after_an_exit() {
    let (mut child, process) = idle_process();
    let memory = process.memory().unwrap();
    let program = process.maps().unwrap().remove(0);
    assert!(memory.read_exact(program.start, &mut [0; 4]).is_some() && !memory.is_gone());
    child.wait().unwrap();
    assert!(memory.read_exact(program.start, &mut [0; 4]).is_none() && memory.is_gone());
    assert_eq!(memory.page(program.start), Page::OutOfReach);
}
