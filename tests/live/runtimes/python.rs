//! CPython, which is built without frame pointers, with and without its trampolines.

use super::*;
use crate::support::{installed, shared};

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
        assert_culprit(&run, "Cart.checkout  leak.py");
        assert_eq!(runtime(&run), stdout_of(Command::new(command.get_program()).arg("--version")));
        assert_eq!(warnings(&run), [""; 0]);
    }
}

#[test]
fn without_trampolines_one_line_says_how_to_get_them_and_that_way_works() {
    let (Some(_machine), Some(mut plain), Some(mut late)) = (shared(), python(&[], "known"), python(&[], "activate"))
    else {
        return;
    };
    let run = record_exactly(&mut plain);
    assert_eq!(sum_in_order(&run.folded("malloc-live"), &["Py_RunMain", "ffi_call", "malloc"]), LEAKED);
    assert_warns_once(&run, "sys.activate_stack_trampoline('perf')");
    assert_eq!(sum_in_order(&record_exactly(&mut late).folded("malloc-live"), &PATH[3..]), LEAKED);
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
