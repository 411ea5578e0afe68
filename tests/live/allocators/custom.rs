//! `--alloc-fn`, and allocators that come late.

use memsampler_process::TargetMemory;

use super::*;

static POOLS: LazyLock<PathBuf> = LazyLock::new(|| build("c++", "pools.cc", "pools", ""));

fn with_functions<'a>(functions: &[&'a str]) -> Vec<&'a str> {
    EXACT.iter().copied().chain(functions.iter().flat_map(|function| ["--alloc-fn", function])).collect()
}

#[test]
fn a_pool_on_malloc_counts_once_and_may_throw() {
    let Some(_machine) = shared() else { return };
    let options = with_functions(&[
        "pool_get(_, size)",
        "pool_put(_, block)",
        "pool_zeroed(count, size)",
        "pool_grow(_, block, _, size)",
        "shop::Nodes::take(_, size=48)",
        "allocators-pools:_ZN4shop5Nodes4giveEPv(_, block)",
    ]);
    let known = [
        ("from_pool", 1000, 100),
        ("through_tail_calls", 5300, 0),
        ("growing", 700, 10),
        ("after_a_catch", 77, 0),
        ("from_class", 48, 48),
        ("by_new", 400, 32),
    ];
    for run in [record(&POOLS, &options), launch(&POOLS, &options)] {
        let live = run.folded("malloc-live");
        // An exception's own memory comes and goes.
        let (throwing, others): (Vec<Known>, Vec<Known>) =
            known.iter().partition(|(name, ..)| ["growing", "by_new"].contains(name));
        assert_exact(&run, &[&others]);
        throwing.iter().for_each(|(name, kept, _)| assert_eq!(live.sum(name), ROUNDS * kept, "{name}: {live:?}"));
        assert_eq!(live.through(&["from_pool", "pool_get"]).total(), ROUNDS * 1000);
        assert!(!run.stderr.contains("warning"), "{}", run.stderr);
    }
}

#[test]
fn a_mistake_is_named_and_harms_nothing() {
    let Some(_machine) = shared() else { return };
    let mut target = Target::start(&mut Command::new(&*POOLS));
    for (function, mode, status, remedy) in [
        ("pool_get(pool, size)", "auto", 2, "\"pool\" is not size, count, block or _"),
        ("pool_get(_, size)", "shim", 2, "--alloc-fn needs probes"),
        ("pool_gte(_, size)", "auto", 1, "did you mean pool_get?"),
        ("shop::Nodes::give(_, block)", "auto", 1, "one of _ZN4shop5Nodes4giveEPv or _ZN4shop5Nodes4giveEPvb"),
        ("main.get(size)", "auto", 1, "is Go code"),
    ] {
        let output = memsampler(&["--pid", &target.pid(), "-d", "1", "--malloc", mode, "--alloc-fn", function]);
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(status) && message.contains(remedy), "{function}: {message}");
    }
    target.request();
}

#[test]
fn a_library_that_is_loaded_later_joins_without_a_gap() {
    let Some(_machine) = shared() else { return };
    let mut target = Target::start(&mut Command::new(build("cc", "late.c", "late", "-ldl")));
    let functions = ["libmimalloc:mi_heap_calloc(_, count, size)", "libmimalloc:mi_free(block)"];
    let mut sampler = Sampler::attach(&target, &with_functions(&functions));
    sampler.wait_for_lines("a warning", 1, |line| line.contains("has not loaded libmimalloc"));
    target.request();
    let mappings = target.process.maps().unwrap();
    let library = mappings.iter().find(|found| found.offset == 0 && found.name.contains("libmimalloc")).unwrap();
    let symbols = run(Command::new("nm").args(["-D", "--defined-only", &library.name]));
    let is_probed = |name: &str| {
        let line = symbols.lines().find(|line| line.ends_with(&format!(" {name}"))).unwrap();
        let address = u64::from_str_radix(&line[..16], 16).unwrap();
        let mut code = [0; 16];
        target.process.memory().unwrap().read_exact(library.start + address, &mut code).unwrap();
        std::fs::read(&library.name).unwrap()[address as usize..][..16] != code
    };
    wait_until("the library is probed", || is_probed("mi_malloc") && is_probed("mi_heap_calloc"));
    target.request();
    let run = sampler.stop();
    let live = run.folded("malloc-live");
    let found = [&["by_malloc"][..], &["from_library", "malloc"], &["from_library", "mi_heap_calloc"]]
        .map(|frames| live.through(frames).total());
    assert_eq!(found, [2 * ROUNDS * 1001, ROUNDS * 2000, ROUNDS * 300], "{live:?}");
    assert!(!run.stdout.contains("candidates"), "{}", run.stdout);
}

#[test]
fn a_flat_glibc_heap_does_not_clear_a_pool_that_leaks() {
    let Some(_machine) = shared() else { return };
    let mut target = Target::start(&mut Command::new(build("cc", "steady.c", "steady", "")));
    let sampler = Sampler::attach(&target, &with_functions(&["pool_get(size)"]));
    for _ in 0..70 {
        target.request();
        std::thread::sleep(std::time::Duration::from_millis(100));
    }
    let json = sampler.stop().json();
    let finding = &json["findings"][0];
    let leaf = serde_json::json!(["round_of_work", "pool_get"]);
    assert_eq!(finding["kind"], "native-leak", "{}", json["findings"]);
    assert!(finding["stack"].as_array().unwrap().ends_with(leaf.as_array().unwrap()), "{finding}");
}
