//! CPython, which is built without frame pointers, with and without its trampolines.

use std::io::{BufRead, BufReader, Write};
use std::time::Duration;

use super::*;
use crate::support::{MEMSAMPLER, Sampler, installed, memsampler, shared, wait_until};

const PATH: [&str; 7] = ["Py_RunMain", "<module>", "serve", "known", "handle_order", "Cart.checkout", "malloc"];

fn python(flags: &[&str], scenario: &str) -> Option<Command> {
    let mut command = Command::new(installed("python")?.join("bin/python3"));
    command.args(flags).args([&program("python/leak.py"), scenario]);
    Some(command)
}

#[test]
fn a_perf_map_or_a_jitdump_names_the_function() {
    let Some(_machine) = shared() else { return };
    for flag in ["perf", "perf_jit"] {
        let Some(mut command) = python(&["-X", flag], "known") else { return };
        let run = record_exactly(&mut command);
        let live = run.folded("malloc-live");
        assert_eq!(sum_in_order(&live, &PATH), LEAKED, "{flag}");
        assert!(sum_in_order(&live, &["known", "Cart.compress", "deflateInit2_"]) > 256_000);
        run.folded("malloc-total").assert_whole_and_named(100);
        assert_culprit(&run, "Cart.checkout  leak.py:14");
        assert_eq!(runtime(&run), stdout_of(Command::new(command.get_program()).arg("--version")));
        assert_eq!(warnings(&run), [""; 0]);
    }
}

#[test]
fn no_flag_is_needed_and_trampolines_may_come_later() {
    let Some(_machine) = shared() else { return };
    for scenario in ["known", "activate"] {
        let Some(mut command) = python(&[], scenario) else { return };
        let run = record_exactly(&mut command);
        assert_eq!((sum_in_order(&run.folded("malloc-live"), &PATH), warnings(&run)), (LEAKED, vec![]));
        assert_culprit(&run, "Cart.checkout  leak.py:14");
    }
}

#[test]
fn a_command_has_its_frames_through_a_wrapper() {
    let (Some(_machine), Some(command)) = (shared(), python(&[], "known")) else { return };
    let words = [command.get_program()].into_iter().chain(command.get_args()).map(|word| word.to_str().unwrap());
    let arguments: Vec<&str> = EXACT.iter().copied().chain(["--", "env"]).chain(words).collect();
    let mut sampler = Sampler::record(&mut Command::new(MEMSAMPLER), &arguments);
    let mut answers = BufReader::new(sampler.child.stdout.as_mut().unwrap()).lines();
    assert_eq!(answers.next().unwrap().unwrap(), "ready");
    // The names of a process that has gone cannot be read, so it lives until they are in the recording.
    wait_until("the leak has its frames", || {
        writeln!(sampler.child.stdin.as_ref().unwrap()).unwrap();
        std::thread::sleep(Duration::from_millis(500));
        let report = memsampler(&["report", sampler.path().to_str().unwrap(), "--format", "folded"]);
        sum_in_order(&Folded::parse(&String::from_utf8_lossy(&report.stdout)), &PATH) >= LEAKED
    });
    assert!(sampler.wait().status.success());
}

#[test]
fn a_forked_worker_has_its_parents_names_even_with_the_maps_deleted() {
    let (Some(_machine), Some(mut command)) = (shared(), python(&["-X", "perf"], "prefork")) else { return };
    let parent = Target::start(&mut command);
    tidy(&parent.pid());
    let worker = parent.inner();
    tidy(&worker.pid());
    let live = record(worker, EXACT).0.folded("malloc-live");
    assert_eq!(sum_in_order(&live, &[&PATH[..2], &["prefork"], &PATH[2..]].concat()), LEAKED);
}
