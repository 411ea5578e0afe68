//! More threads, mappings and events than usual.

use super::*;

#[test]
fn each_of_2000_threads_is_followed() {
    let Some(_machine) = shared() else { return };
    let mut target = victim();
    order(&mut target, "threads 2000");
    // Systems start a process with this limit, and each thread takes a descriptor.
    let mut command = Command::new("prlimit");
    let sampler =
        Sampler::record(command.args(["--nofile=1024:", MEMSAMPLER]), &[&["--pid", &target.pid()], EXACT].concat());
    order(&mut target, "turn");
    let run = sampler.stop();
    // On a busy machine the ring may have had no room for some of the stacks.
    let live = run.folded("malloc-live");
    assert_eq!(live.sum("on_thread") + live.sum("[stack lost]"), 2000 * LEAK, "{}", run.stdout);
    assert_unharmed(target);
}

#[test]
fn up_to_100_000_mappings_add_up() {
    let Some(_machine) = shared() else { return };
    let limit: i64 = std::fs::read_to_string("/proc/sys/vm/max_map_count").unwrap().trim().parse().unwrap();
    let mut target = victim();
    let count = (limit - 200).min(100_000);
    order(&mut target, &format!("mappings {count}"));
    assert!(target.process.maps().unwrap().len() as i64 >= count);
    let run = Run::of_request(&mut target, EXACT);
    let mapped = run.folded("reserved");
    assert_eq!((mapped.sum("leaks"), mapped.total()), (MIB, reserved(&target)));
    assert_unharmed(target);
}

#[test]
fn a_full_ring_is_told_of_and_the_census_corrects_the_total() {
    let Some(_machine) = shared() else { return };
    let mut target = victim();
    let sampler = Sampler::attach(&target, &["--malloc", "off"]);
    freeze(&sampler.process);
    order(&mut target, "flood 30000");
    target.request();
    sampler.process.signal(Signal::CONT).unwrap();
    let run = sampler.stop();
    assert!(run.stdout.contains("events lost") && run.stdout.contains("stacks lost"), "{}", run.stdout);
    let mapped = run.folded("reserved");
    assert_eq!((mapped.sum("leaks"), mapped.total()), (0, reserved(&target)));
    let other_format = memsampler(&["report", run.path().to_str().unwrap(), "--metric", "reserved", "-f", "folded"]);
    assert!(String::from_utf8(other_format.stderr).unwrap().contains("got lost"));
}

#[test]
fn a_census_that_keeps_failing_is_told_of() {
    let Some(_machine) = shared() else { return };
    let mut target = victim();
    let mut sampler = Sampler::attach(&target, &["--malloc", "off"]);
    let mut limit = Command::new("prlimit");
    assert!(limit.args(["--nofile=0:", "--pid", &sampler.process.pid().to_string()]).status().unwrap().success());
    sampler.wait_for_message("warning: the process could no longer be measured (Too many open files");
    target.request();
    assert!(sampler.stop().stdout.contains("the ledger may be old"));
}

#[test]
fn a_census_reads_again_when_a_large_block_moves_under_it() {
    let Some(_machine) = alone() else { return };
    let mut target = Target::native(&["moving"]);
    target.request();
    let process = memsampler_process::Process::open(target.process.pid()).unwrap();
    let mut census = memsampler_census::Census::new(process.into());
    let is_whole = |reading: &memsampler_census::Reading| {
        let found: u64 = reading.scan.resident.iter().map(|run| run.end - run.start).sum();
        [found, reading.rss()].iter().all(|&bytes| (32 * MIB..48 * MIB).contains(&(bytes as i64)))
    };
    let torn = (0..1000).filter(|_| !is_whole(&census.take().unwrap())).count();
    // Three attempts in a row can still be unlucky.
    assert!(torn <= 2, "{torn} of 1,000");
}

#[test]
fn a_stack_past_the_limit_is_marked_and_counted() {
    let Some(_machine) = shared() else { return };
    let mut target = victim();
    let sampler = Sampler::attach(&target, &["--malloc", "off"]);
    order(&mut target, "descend 5000");
    let run = sampler.stop();
    let Folded(stacks) = run.folded("reserved").through(&["reserves"]);
    let [(stack, MIB)] = &stacks[..] else { panic!("{stacks:?}") };
    assert_eq!((&*stack[0], stack.len()), ("[truncated]", 1 + 4096));
    assert!(run.stdout.contains(" truncated"), "{}", run.stdout);
}
