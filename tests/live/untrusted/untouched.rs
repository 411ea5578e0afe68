//! Pages that the target has not touched, or has in swap, stay so although memsampler looks at them.

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use memsampler_process::{Page, TargetMemory, keyed_number, page_size};
use tempfile::TempDir;

use crate::support::*;

/// Probes are left out, since the kernel gives the target a copy of each page that has one.
const NO_PROBES: &[&str] = &["--malloc", "off"];

static PROGRAM: LazyLock<PathBuf> = LazyLock::new(|| {
    let program = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join("untouched");
    let mut compile = Command::new("cc");
    compile.args(["-O1", "-fomit-frame-pointer", "-fno-stack-clash-protection", "-Wall", "-Werror", "-o"]);
    compile.arg(&program).arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs/faults/untouched.c"));
    assert!(compile.status().unwrap().success());
    program
});

/// The target has answered once, so it has touched every page that it needs.
fn start() -> (Target, TempDir) {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let mut target = Target::start(Command::new(&*PROGRAM).arg(folder.path()));
    target.request();
    (target, folder)
}

fn bytes(target: &Target, file: &str, key: &str) -> u64 {
    keyed_number(&target.process.read_proc(file).unwrap(), key).unwrap()
}

/// The states of the pages in private memory, in shared memory and in a file to which the stack returns.
fn return_pages(target: &Target) -> Vec<Page> {
    let memory = target.process.memory().unwrap();
    target.greeting.iter().map(|&address| memory.page(address as u64)).collect()
}

#[test]
fn explain_and_a_recording_add_no_page_and_no_page_table() {
    let Some(_machine) = shared() else { return };
    let (mut target, _folder) = start();
    let resident = bytes(&target, "smaps_rollup", "Rss");
    let page_tables = bytes(&target, "status", "VmPTE");

    explain(&target);
    let run = Run::of_request(&mut target, NO_PROBES);

    assert_eq!(return_pages(&target), [Page::Absent; 3]);
    // The kernel may take clean pages away at any time.
    assert!(bytes(&target, "smaps_rollup", "Rss") <= resident);
    assert_eq!(bytes(&target, "status", "VmPTE"), page_tables);
    // The stack gets this far only if both epilogues were read from their files.
    let reserved = run.folded("reserved").through(&["serve"]);
    assert_eq!(reserved.sum("below_private_code"), MIB, "{reserved:?}");
}

#[test]
fn a_stack_is_copied_across_its_untouched_part() {
    let Some(_machine) = shared() else { return };
    let (target, _folder) = start();
    let stack = target.process.maps().unwrap().into_iter().find(|mapping| mapping.name == "[stack]").unwrap();
    let memory = target.process.memory().unwrap();
    let pages = || (stack.start..stack.end).step_by(page_size() as usize);
    let states = || pages().map(|page| memory.page(page)).collect::<Vec<_>>();
    let before = states();
    assert!(before.windows(2).any(|pair| pair == [Page::Present, Page::Absent]));

    let mut copy = vec![0xff; stack.size() as usize];
    assert_eq!(memory.read_across_holes(stack.start, &mut copy), copy.len());

    assert_eq!(states(), before);
    let mut truth = vec![0; copy.len()];
    std::os::unix::fs::FileExt::read_exact_at(&target.process.open_proc("mem").unwrap(), &mut truth, stack.start)
        .unwrap();
    // The target may still be on its way to its next read, which changes the pages below the hole.
    let hole = before.iter().rposition(|&state| state == Page::Absent).unwrap() * page_size() as usize;
    assert!(copy[hole..] == truth[hole..]);
}

/// A swap file that is in use until this is dropped.
struct Swap(tempfile::NamedTempFile);

impl Swap {
    fn on() -> Self {
        // Otherwise the target's own faults would bring neighbouring pages back too.
        std::fs::write("/proc/sys/vm/page-cluster", "0").unwrap();
        let swap = Self(tempfile::NamedTempFile::new().unwrap());
        std::fs::write(&swap.0, vec![0; 4 * MIB as usize]).unwrap();
        assert!(swap.run("mkswap") && swap.run("swapon"));
        swap
    }

    fn run(&self, tool: &str) -> bool {
        Command::new("/run/busybox").arg(tool).arg(self.0.path()).output().unwrap().status.success()
    }
}

impl Drop for Swap {
    fn drop(&mut self) {
        self.run("swapoff");
    }
}

#[test]
#[ignore = "runs in `cargo xtask vm`"]
fn pages_in_swap_stay_there() {
    let Some(_machine) = alone().filter(|_| crate::whole_host::is_in_vm()) else { return };
    let _swap = Swap::on();
    let group = TestCgroup::with_limit(512 * MIB);
    let folder = tempfile::tempdir().unwrap();
    let mut target = Target::start(&mut group.wrap(Command::new(&*PROGRAM).arg(folder.path())));
    target.send("write");
    target.expect("done");
    let expected = [Page::OutOfReach, Page::Absent, Page::Absent];
    wait_until("the pages are in swap and have left RAM", || {
        for limit in ["0", "max"] {
            std::fs::write(group.path().join("memory.high"), limit).unwrap();
        }
        let usage = std::fs::read_to_string(group.path().join("memory.stat")).unwrap();
        let has_left = ["shmem", "swapcached"].iter().all(|key| keyed_number(&usage, key) == Some(0));
        has_left && return_pages(&target) == expected
    });
    let shared_in_swap = |target: &Target| {
        let mappings = target.process.smaps().unwrap();
        mappings.iter().find(|mapping| mapping.contains(target.greeting[1] as u64)).unwrap().usage.swap
    };
    let before = shared_in_swap(&target);
    assert!(before > 0);

    explain(&target);
    let run = Run::of_request(&mut target, NO_PROBES);

    assert_eq!(run.folded("reserved").sum("serve"), MIB);
    assert_eq!(return_pages(&target), expected);
    assert_eq!(shared_in_swap(&target), before);
}
