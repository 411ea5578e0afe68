//! The reserved, committed and resident metrics.

mod copies;

use std::process::Command;

use memsampler_process::Mapping;
use rustix::process::Signal;

use crate::support::*;

#[test]
fn reserved_and_committed_are_exact() {
    let Some(_machine) = shared() else { return };
    ["", "lock-hook"].into_iter().for_each(assert_layers_are_exact);
}

fn assert_layers_are_exact(without: &str) {
    let mut target = Target::native(&["layers"]);
    // The system calls of the tests beside this one must not use up the budget.
    let options = ["--pid", &target.pid(), "--max-overhead", "100"];
    let sampler = Sampler::record(Command::new(MEMSAMPLER).env("MEMSAMPLER_DISABLE", without), &options);
    target.request();
    let run = sampler.stop();
    let reserved = run.folded("reserved");
    let committed = run.folded("committed");
    let expected = [
        ("reserves", 256 - 10 - 2, 0),
        ("commits", 0, 64 - 16 - 4 - 4 - 2),
        ("decommits", 0, 0),
        ("maps_over", 2, 2),
        ("maps", 5, 5),
        ("grows", 7, 7),
        ("breaks", 2, 2),
        ("attaches", 6, 6),
        ("fails", 0, 0),
    ];
    for (function, is_reserved, is_committed) in expected {
        let found = [&reserved, &committed].map(|folded| folded.through(&["main", "layers", function]).total());
        assert_eq!(found, [is_reserved * MIB, is_committed * MIB], "{function} in {reserved:?}\n{}", run.stderr);
    }
    assert_eq!(reserved.total(), target.process.maps().unwrap().iter().map(Mapping::size).sum::<u64>() as i64);
    assert!(reserved.through(&["[before attach]", "libc.so.6"]).total() > MIB);
}

#[test]
fn the_model_agrees_with_the_kernel_after_random_calls() {
    let Some(_machine) = alone() else { return };
    for seed in ["1", "2", "3"] {
        let mut target = Target::native(&["random", seed]);
        let sampler = Sampler::attach(&target, EXACT);
        let window = target.request();
        let mut inside = target.process.maps().unwrap();
        inside.retain(|mapping| (window[0]..window[1]).contains(&(mapping.start as i64)));
        // Killed, so that no last census can put the model right.
        target.process.signal(Signal::KILL).unwrap();
        let run = sampler.wait();
        let bytes = |test: fn(&&Mapping) -> bool| inside.iter().filter(test).map(Mapping::size).sum::<u64>() as i64;
        assert!(inside.len() > 50);
        assert_eq!(run.folded("reserved").sum("shuffle"), bytes(|_| true), "seed {seed}");
        assert_eq!(run.folded("committed").sum("shuffle"), bytes(|mapping| mapping.accessible()), "seed {seed}");
    }
}

#[test]
fn the_model_knows_where_the_kernel_has_put_each_mapping() {
    let Some(_machine) = shared() else { return };
    let mapped = |target: &Target| target.process.maps().unwrap().iter().map(Mapping::size).sum::<u64>() as i64;
    // The second layout fills the address space from the bottom up.
    for (seed, layout) in [("1", "--addr-no-randomize"), ("2", "--addr-compat-layout")] {
        let mut target =
            Target::start(Command::new("setarch").arg(layout).arg(Target::program()).args(["scatter", seed]));
        let sampler = Sampler::attach(&target, EXACT);
        let before = mapped(&target);
        target.request();
        let added = mapped(&target) - before;
        // Killed, so that no last census can put the model right.
        target.process.signal(Signal::KILL).unwrap();
        assert_eq!(sampler.wait().folded("reserved").sum("scatter"), added, "{layout}");
    }
}

const RESIDENT_MIB: [(&str, i64); 9] = [
    ("writes_again_after_fork", 16),
    ("reads_then_writes", 24),
    ("touches_half", 64),
    ("touches_huge_pages", 96),
    ("populates", 20),
    ("lets_the_kernel_write", 28),
    ("gives_back", 32),
    ("touches_first_part", 40),
    ("touches_second_part", 80),
];

#[test]
fn resident_is_within_a_tenth_however_pages_arrive() {
    let Some(_machine) = alone() else { return };
    let mut target = Target::native(&["pages"]);
    let resident = Run::of_request(&mut target, &["--malloc", "off"]).folded("resident");
    for (function, expected) in RESIDENT_MIB {
        assert_near(resident.through(&["main", "pages", function]).total(), expected * MIB, 10, function);
    }
    // By then faults are thinned out, but not those where a huge page may begin.
    assert_near(resident.sum("touches_first_part"), 40 * MIB, 3, "the border within a mapping");
    assert!(resident.sum("only_reads") < MIB / 4);
    let mappings = target.process.smaps().unwrap();
    assert_near(resident.total(), mappings.iter().map(|mapping| mapping.usage.resident as i64).sum(), 1, "all");
    let setting = std::fs::read_to_string("/sys/kernel/mm/transparent_hugepage/enabled").unwrap_or_default();
    if setting.contains("[madvise]") || setting.contains("[always]") {
        assert!(mappings.iter().any(|mapping| mapping.usage.huge > 0), "no huge page was tested");
    }
}

#[test]
fn resident_is_estimated_for_a_command_that_exits_at_once() {
    let Some(_machine) = alone() else { return };
    let mut sampler = Sampler::record(
        &mut Command::new(MEMSAMPLER),
        &["--malloc", "off", "--", Target::program().to_str().unwrap(), "brief"],
    );
    std::io::Write::write_all(sampler.child.stdin.as_mut().unwrap(), b"\n").unwrap();
    let resident = sampler.wait().folded("resident");
    assert_near(resident.sum("touches_huge_pages"), 96 * MIB, 10, "huge pages");
    assert_near(resident.sum("populates"), 20 * MIB, 10, "populated pages");
    assert_near(resident.sum("touches_half"), 64 * MIB, 15, "small pages");
}
