//! Which calls reach the wrappers, and what is left afterwards.

use std::path::Path;

use memsampler_process::{Mapping, TargetMemory};
use memsampler_shim::{Counters, is_shim};

use crate::target::{ADAPTIVE, Build, EACH, EXACT, Target, is_installed};

#[cfg(target_arch = "x86_64")]
const JEMALLOC: &str = "/usr/lib/x86_64-linux-gnu/libjemalloc.so.2";
#[cfg(target_arch = "aarch64")]
const JEMALLOC: &str = "/usr/lib/aarch64-linux-gnu/libjemalloc.so.2";
const PLUGIN: Counters = Counters { samples: 2, weight: 100, freed: 2, kept: 0 };

/// The contents of every mapped file but the shim's.
fn snapshot(target: &Target) -> Vec<Vec<u8>> {
    target.await_syscall(libc::SYS_read);
    let is_wanted = |mapping: &Mapping| mapping.readable && !mapping.is_anonymous() && !is_shim(mapping);
    let read = |mapping: Mapping| {
        let mut bytes = vec![0; mapping.size() as usize];
        assert!(target.process.memory().unwrap().read(mapping.start, &mut bytes) > 0);
        bytes
    };
    target.process.maps().unwrap().into_iter().filter(is_wanted).map(read).collect()
}

fn assert_covered_and_restored(target: &Target) {
    // The kernel writes a thread's processor into its control block, which may share a large page with the linker's data.
    let mut one = rustix::thread::CpuSet::new();
    one.set(rustix::thread::sched_getcpu());
    rustix::thread::sched_setaffinity(rustix::process::Pid::from_raw(target.process.pid() as i32), &one).unwrap();
    target.run("open_plugin");
    let before = snapshot(target);
    let shim = target.armed(EXACT);
    assert!(snapshot(target) != before);
    drop(shim);
    let after = snapshot(target);
    let first_change = |(old, new): (&Vec<u8>, &Vec<u8>)| old.iter().zip(new).position(|(old, new)| old != new);
    let changes: Vec<_> = before.iter().zip(&after).map(first_change).collect();
    assert!(after == before, "{changes:x?} in {}", target.process.read_proc("maps").unwrap());

    let shim = target.armed(EXACT);
    assert_eq!(target.count(&shim, "each"), EACH);
    assert_eq!(target.count(&shim, "call_plugin"), PLUGIN);
}

#[test]
fn however_the_program_was_linked() {
    need!(root);
    let lazy = "-Wl,-z,lazy,-z,norelro,--hash-style=sysv";
    for flags in [lazy, "-Wl,-z,now,-z,relro", "-fno-plt", "-fno-pie -no-pie"] {
        assert_covered_and_restored(&Target::built_with("cc", flags));
    }
}

#[test]
fn with_musl() {
    need!(root);
    need!(is_installed("musl-gcc"), "musl-gcc");
    assert_covered_and_restored(&Target::built_with("musl-gcc", ""));
}

#[test]
fn with_a_preloaded_jemalloc() {
    need!(root);
    need!(Path::new(JEMALLOC).exists(), "libjemalloc2");
    let build = Build::target("cc", "");
    let target = Target::start(build.command().env("LD_PRELOAD", JEMALLOC), build);
    assert_covered_and_restored(&target);
    let (name, address) = target.try_load().unwrap().real_functions().next().unwrap();
    let owner = target.process.maps().unwrap().into_iter().find(|mapping| mapping.contains(address)).unwrap();
    assert_eq!((name, owner.file_name()), ("malloc", "libjemalloc.so.2"));
}

#[test]
fn a_later_library_is_covered_from_its_first_call() {
    need!(root);
    let target = Target::new();
    let shim = target.armed(EXACT);
    assert!(target.count(&shim, "open_plugin").samples > 0, "the linker's own allocations are seen");
    assert_eq!(target.count(&shim, "call_plugin"), PLUGIN);
    shim.redirect_remaining_imports().unwrap();
    let extent = shim.extent();
    drop(shim);
    let bytes = snapshot(&target).concat();
    assert!(!bytes.chunks_exact(8).any(|word| extent.contains(&bytemuck::pod_read_unaligned(word))));
}

#[test]
fn copied_wrappers_work_for_ever() {
    need!(root);
    let target = Target::new();
    let shim = target.armed(EXACT);
    target.run("copy");
    drop(shim);
    target.run("call_copies");
    let shim = target.armed(EXACT);
    assert_eq!(target.count(&shim, "call_copies"), Counters { samples: 1, weight: 100, freed: 1, kept: 0 });
}

#[test]
fn samples_of_an_earlier_session_are_forgotten() {
    need!(root);
    let target = Target::new();
    let shim = target.armed(EXACT);
    target.run("hold 1000 24");
    drop(shim);
    assert_eq!(target.count(&target.armed(EXACT), "release"), Counters::default());
}

#[test]
fn two_hundred_cycles_in_a_storm() {
    need!(root);
    let target = Target::new();
    let descriptors = target.descriptors();
    target.run("storm");
    let anonymous_bytes = || target.process.smaps().unwrap().iter().map(|found| found.usage.anonymous).sum::<u64>();
    let mut early = 0;
    for cycle in 0..200 {
        let mut shim = target.armed(if cycle % 2 == 0 { EXACT } else { ADAPTIVE });
        target.run("each");
        shim.redirect_remaining_imports().unwrap();
        shim.refresh(0).unwrap();
        if cycle == 20 {
            early = anonymous_bytes();
        }
    }
    target.run("calm");
    let growth = anonymous_bytes().saturating_sub(early);
    // The shim's tables may still be filling, and are 1.6 MB in all.
    assert!(growth < 2 << 20, "{growth}");
    assert_eq!((target.copies().len(), target.descriptors()), (1, descriptors));
    assert_eq!(target.count(&target.armed(EXACT), "each"), EACH);
}
