//! Each of the kernel side's tables when it is full. They are made small for that.

use super::*;

fn with_small_tables() -> Command {
    let mut command = Command::new(MEMSAMPLER);
    command.env("MEMSAMPLER_DISABLE", "large-tables");
    command
}

#[test]
fn blocks_without_room_are_counted_and_never_pass_for_leaks() {
    let Some(_machine) = shared() else { return };
    let mut target = victim();
    let sampler = Sampler::record(&mut with_small_tables(), &[&["--pid", &target.pid()], EXACT].concat());
    order(&mut target, "hold 1500");
    let run = sampler.stop();
    let [total, live] = ["malloc-total", "malloc-live"].map(|metric| run.folded(metric).total());
    assert_eq!((total, live), (1500 * LEAK, 1024 * LEAK));
    assert!(run.stdout.contains("476 sampled blocks missing from malloc-live"), "{}", run.stdout);
    assert_unharmed(target);
}

#[test]
fn the_events_of_threads_without_room_are_counted() {
    let Some(_machine) = shared() else { return };
    let mut target = victim();
    order(&mut target, "threads 100");
    let sampler = Sampler::record(&mut with_small_tables(), &[&["--pid", &target.pid()], EXACT].concat());
    order(&mut target, "turn");
    let run = sampler.stop();
    // The main thread may have taken one of the 64 entries.
    let seen = run.folded("malloc-live").sum("on_thread") / LEAK;
    assert!((63..=64).contains(&seen) && run.stdout.contains("events lost"), "{seen} in {}", run.stdout);
    assert!(run.json()["quality"]["lost_events"].as_i64().unwrap() >= 100 - seen);
    assert_unharmed(target);
}

#[test]
fn one_process_cannot_take_the_agents_whole_table_of_threads() {
    let Some(_machine) = shared() else { return };
    let group = TestCgroup::with_limit(512 * MIB);
    let folder = tempfile::tempdir().unwrap();
    let [mut greedy, mut modest] = [(); 2].map(|()| Target::start(&mut group.wrap(&Command::new(&*VICTIM))));
    order(&mut greedy, "threads 100");
    order(&mut modest, "threads 5");
    let options = [EXACT, &["--output-dir", folder.path().to_str().unwrap()]].concat();
    let mut agent = Sampler::start(crate::agent::on_group(&mut with_small_tables(), &group, &options));
    wait_for_following(&mut agent, &greedy);
    wait_for_following(&mut agent, &modest);
    order(&mut greedy, "turn");
    order(&mut modest, "turn");
    agent.stop();
    let seen = |target: &Target| {
        let last = crate::agent::files_of(folder.path(), target).pop().unwrap();
        Folded::of(&last, &["--metric", "malloc-live"]).sum("on_thread") / LEAK
    };
    assert!((30..=32).contains(&seen(&greedy)) && seen(&modest) == 5, "{} and {}", seen(&greedy), seen(&modest));
}

#[test]
fn the_agent_names_a_process_that_it_has_no_room_for() {
    let Some(_machine) = shared() else { return };
    let group = TestCgroup::with_limit(512 * MIB);
    let folder = tempfile::tempdir().unwrap();
    let targets = [(); 5].map(|()| Target::start(&mut group.wrap(&Command::new(&*VICTIM))));
    let options = ["--malloc", "off", "--output-dir", folder.path().to_str().unwrap()];
    let mut agent = Sampler::start(crate::agent::on_group(&mut with_small_tables(), &group, &options));
    agent.wait_for_lines("four", 4, |line| line.starts_with("following "));
    agent.wait_for_lines("a refusal", 1, |line| line.contains("cannot follow more than 4 processes at once"));
    agent.stop();
    targets.into_iter().for_each(assert_unharmed);
}

#[test]
fn the_agent_attaches_again_to_a_process_that_has_filled_its_table_of_stacks() {
    let Some(_machine) = shared() else { return };
    let group = TestCgroup::with_limit(512 * MIB);
    let folder = tempfile::tempdir().unwrap();
    let mut target = Target::start(&mut group.wrap(&Command::new(&*VICTIM)));
    let options = [EXACT, &["--history", "1s", "--output-dir", folder.path().to_str().unwrap()]].concat();
    let mut agent = Sampler::start(crate::agent::on_group(&mut with_small_tables(), &group, &options));
    wait_for_following(&mut agent, &target);
    order(&mut target, "descend 1500");
    agent.wait_for_lines("the reason", 1, |line| line.contains("has filled its table of stacks"));
    agent.wait_for_lines("the second attach", 2, |line| line.starts_with("following "));
    target.request();
    agent.stop();
    assert_eq!(Folded::of(folder.path(), &["--metric", "malloc-live"]).sum("leaks"), LEAK);
    assert_unharmed(target);
}

/// Has the target load so many libraries, each with an allocator.
fn load_allocators(target: &mut Target, count: usize, folder: &Path) {
    static ORIGINAL: LazyLock<PathBuf> = LazyLock::new(|| compile("pool", "pool.so", &["-shared", "-fPIC"]));
    for copy in (0..count).map(|number| folder.join(format!("pool{number}.so"))) {
        std::fs::copy(&*ORIGINAL, &copy).unwrap();
        order(target, &format!("load 0 {}", copy.display()));
    }
}

#[test]
fn allocators_past_the_limit_are_told_of_and_the_c_library_is_still_probed() {
    let Some(_machine) = shared() else { return };
    let mut target = victim();
    let folder = tempfile::tempdir().unwrap();
    load_allocators(&mut target, 17, folder.path());
    let run = Run::of_request(&mut target, EXACT);
    assert!(run.stderr.contains("has more than 16 libraries with an allocator"), "{}", run.stderr);
    assert_eq!(run.folded("malloc-live").sum("leaks"), LEAK);
}

#[test]
fn so_are_later_allocators_once_the_table_of_probed_files_is_full() {
    let Some(_machine) = shared() else { return };
    let mut target = victim();
    let folder = tempfile::tempdir().unwrap();
    let mut sampler = Sampler::record(&mut with_small_tables(), &[&["--pid", &target.pid()], EXACT].concat());
    load_allocators(&mut target, 4, folder.path());
    sampler.wait_for_lines("a warning", 1, |line| line.contains("4 files are probed already"));
    target.request();
    assert_eq!(sampler.stop().folded("malloc-live").sum("leaks"), LEAK);
    assert_unharmed(target);
}
