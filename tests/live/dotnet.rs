//! Stacks and names on each .NET.

use std::process::{Command, Stdio};

use rustix::process::Signal;

use crate::support::*;

pub const CHECKOUT: &str = "Shop.Cart.Checkout(int, string)";
const COMPRESS: &str = "Shop.Cart.CompressInvoice()";
const SIGN: &str = "Shop.Cart.SignReceipt()";
const PLACE_ORDERS: &str = "Shop.Leaks.PlaceOrders()";

/// Leaves out what the runtime allocates while it compiles the methods on the way.
fn by_the_program(folded: Folded) -> Folded {
    let is_runtime = |frame: &String| frame.starts_with("libcoreclr") || frame.starts_with("libclrjit");
    let is_compiling =
        |stack: &[String]| stack.iter().rev().take_while(|frame| !frame.starts_with("Shop.")).any(is_runtime);
    Folded(folded.0.into_iter().filter(|(stack, _)| !is_compiling(stack)).collect())
}

#[track_caller]
pub fn assert_known_leaks(run: &Run) {
    let all = run.folded("malloc-live");
    all.assert_whole_and_named(99);
    let live = by_the_program(all);
    let root = ["Shop.Program.Main(string[])", "Shop.Leaks.Known()", "Shop.Program.OnRequest(Action)", PLACE_ORDERS];
    let below = |frames: &[&str]| live.through(&[&root, frames].concat());
    assert_eq!(below(&[CHECKOUT]).total(), 100 * 10_000);
    assert!(below(&[COMPRESS]).sum("CompressionNative_DeflateInit2_") > 100 * 250_000);
    assert!(below(&[SIGN]).sum("HMAC_Init_ex") > 100 * 200);
    assert_eq!(live.sum("Shop.Cart.Browse()"), 0);

    let deep = |method, leak| below(&[&[method; 200][..], &[leak]].concat()).total();
    assert_eq!(deep("Shop.Leaks.Descend(int)", CHECKOUT), 2001);
    assert!(deep("Shop.Leaks.Descend(int)", COMPRESS) > 250_000 && deep("Shop.Leaks.Descend(int)", SIGN) > 200);
    assert_eq!(deep("Shop.Leaks.DescendWide(int)", CHECKOUT), 2002);
    assert!(deep("Shop.Leaks.DescendWide(int)", COMPRESS) > 250_000);
    for (caller, bytes) in [
        ("Shop.Leaks.WithUntouchedStack()", 2003),
        ("Shop.Leaks.Frameless()", 2004),
        ("Shop.Shelf<int>.Stock(int)", 3001),
        ("Shop.Leaks.PlaceOrders.{lambda}(int)", 3002),
        ("Shop.Leaks.Replaced()", 4002),
    ] {
        assert_eq!(
            below(&[caller, CHECKOUT]).total(),
            bytes,
            "{caller}: {:?}",
            run.folded("malloc-live").0.iter().find(|row| row.1 == bytes)
        );
    }
    assert_eq!(below(&["Shop.Leaks.Sort()"]).through(&["Shop.Leaks.Compare(void*, void*)", CHECKOUT]).total(), 4000);
    assert_eq!(live.through(&["Shop.Payments.PayAsync()", CHECKOUT]).total(), 3000);
    assert_eq!(live.through(&["Shop.Leaks.OnLateThread()", CHECKOUT]).total(), 4001);
    live.through(&[CHECKOUT]).assert_whole_and_named(100);
}

#[test]
fn leaks_name_their_method_and_all_its_callers() {
    let Some(_machine) = alone() else { return };
    for version in runtimes() {
        let run = Run::lossless(|| Run::of_request(&mut Target::dotnet(version, "Leaks.Known"), EXACT));
        assert_known_leaks(&run);
        assert!(run.json()["process"]["runtime"].as_str().unwrap().starts_with(&format!(".NET {version}.0.")));
        // Precompiled, and first used after the attach. From the 30th call on, the JIT may inline it.
        let is_framework = |frame: &String| frame.starts_with("System.IO.Compression.DeflateStream.");
        assert!(run.folded("malloc-live").sum_where(|stack| stack.iter().any(is_framework)) > 30 * 250_000);
        let first_culprit = run.stdout.lines().find(|line| line.contains("% > ")).unwrap();
        assert!(first_culprit.contains(COMPRESS) && run.stdout.lines().count() <= 50, "{}", run.stdout);
    }
}

#[test]
fn a_replaced_method_that_never_returns_keeps_its_caller() {
    let Some(_machine) = shared() else { return };
    for version in runtimes() {
        let live =
            by_the_program(Run::of_request(&mut Target::dotnet(version, "Leaks.Endless"), EXACT).folded("malloc-live"));
        assert_eq!(live.through(&["Shop.Program.Main(string[])", "Shop.Leaks.Endless()", CHECKOUT]).total(), 4003);
    }
}

#[test]
fn a_flood_of_stacks_loses_no_bytes() {
    let Some(_machine) = alone() else { return };
    for version in runtimes() {
        let live =
            by_the_program(Run::of_request(&mut Target::dotnet(version, "Leaks.Flood"), EXACT).folded("malloc-live"));
        assert_near(live.sum(CHECKOUT) + live.sum("[stack lost]"), 200_000 * 100, 1, "bytes");
    }
}

/// Loads the service for some seconds, from loopback.
pub fn load(service: &Target, path: &str, seconds: u32) {
    let url = format!("https://127.0.0.1:{}/{path}", service.greeting[0]);
    let status =
        Command::new("wrk").args(["-t1", "-c8", &format!("-d{seconds}s"), &url]).stdout(Stdio::null()).status();
    assert!(status.expect("wrk is installed; run scripts/test").success());
}

#[test]
fn stacks_of_a_loaded_https_service_are_whole_and_named() {
    let Some(_machine) = alone() else { return };
    for version in runtimes() {
        let run = Run::without(&["lost_stacks", "lost_runtime_events"], || {
            let service = Target::dotnet(version, "Web.Serve");
            load(&service, "order", 1);
            let sampler = Sampler::attach(&service, &["--malloc", "probe"]);
            load(&service, "leak", 5);
            // The closed connections throw, and code that first runs during the detach has no name.
            std::thread::sleep(std::time::Duration::from_secs(1));
            sampler.stop()
        });
        for metric in ["malloc-total", "malloc-live", "committed", "resident"] {
            let mut folded = run.folded(metric);
            folded.0.retain(|(stack, _)| stack[0] != "[before attach]");
            // OpenSSL's assembly cannot be unwound from. One of its rare faults may be a sample that stands for many.
            folded
                .0
                .retain(|(stack, _)| !(metric == "resident" && stack.len() == 2 && stack[1].starts_with("libcrypto")));
            println!(".NET {version}, {metric}");
            folded.assert_whole_and_named(99);
        }
        let total = run.folded("malloc-total");
        assert!(total.sum(CHECKOUT) > 0 && total.sum("SSL_write") > 0);
    }
}

#[test]
fn without_diagnostics_stacks_are_whole_and_have_names() {
    let Some(_machine) = alone() else { return };
    for version in runtimes() {
        let mut target = Target::start(dotnet_command(version, "Leaks.Known").env("DOTNET_EnableDiagnostics", "0"));
        let run = Run::of_request(&mut target, EXACT);
        assert!(run.stderr.contains("cannot get GC events"), "{}", run.stderr);
        assert!(!run.stdout.contains("without a name"), "{}", run.stdout);
        let live = run.folded("malloc-live").through(&["CompressionNative_DeflateInit2_"]);
        assert!(
            live.total() > 25 * MIB
                && live.sum("coreclr_execute_assembly") == live.total()
                && live.sum("Shop.Program.Main(string[])") == live.total()
                && live.sum("[truncated]") == 0
        );
        assert!(!std::path::Path::new(&format!("/tmp/perf-{}.map", target.pid())).exists());
    }
}

#[test]
fn a_perf_map_that_exists_gives_the_names() {
    let Some(_machine) = shared() else { return };
    for version in runtimes() {
        let folder = tempfile::tempdir().unwrap();
        let mut command = dotnet_command(version, "Leaks.LargeMapping");
        command.envs([("DOTNET_EnableDiagnostics_IPC", "0"), ("DOTNET_PerfMapEnabled", "3")]);
        let mut target = Target::start(command.env("DOTNET_PerfMapJitDumpPath", folder.path()));
        let live = by_the_program(Run::of_request(&mut target, EXACT).folded("malloc-live"));
        assert_eq!(live.sum(CHECKOUT), MIB);
    }
}

#[test]
fn with_the_rundown_off_older_code_is_named_from_outside() {
    let Some(_machine) = shared() else { return };
    for version in runtimes() {
        let run = Run::of_request(
            &mut Target::dotnet(version, "Leaks.LargeMapping"),
            &[EXACT, &["--rundown", "off"]].concat(),
        );
        let live = by_the_program(run.folded("malloc-live"));
        assert_eq!(live.through(&["Shop.Program.Main(string[])"]).sum(CHECKOUT), MIB);
        assert!(!run.stderr.contains("no names"), "{}", run.stderr);
    }
}

#[test]
fn names_outlive_a_killed_target() {
    let Some(_machine) = shared() else { return };
    for version in runtimes() {
        let mut target = Target::dotnet(version, "Leaks.LargeMapping");
        target.request();
        let sampler = Sampler::attach(&target, EXACT);
        target.request();
        target.process.signal(Signal::KILL).unwrap();
        let run = sampler.wait();
        assert!(run.status.success() && run.stdout.contains("> Shop.Leaks.LoadCatalogue()"), "{}", run.stdout);
    }
}

#[test]
fn a_command_that_lives_briefly_gets_names() {
    let Some(_machine) = alone() else { return };
    for version in runtimes() {
        let command = dotnet_command(version, "Leaks.Brief");
        let words: Vec<&str> =
            [command.get_program()].into_iter().chain(command.get_args()).map(|word| word.to_str().unwrap()).collect();
        let run =
            Sampler::record(&mut Command::new(MEMSAMPLER), &[&["--malloc", "probe", "--"], &words[..]].concat()).wait();
        assert_eq!(run.status.code(), Some(7));
        let live = by_the_program(run.folded("malloc-live"));
        assert_eq!(
            live.through(&["Shop.Program.Main(string[])", "Shop.Leaks.Brief()", CHECKOUT]).total(),
            5_000_000,
            "{}",
            run.stdout
        );
    }
}

#[test]
fn trace_answers_who_maps_more_than_4_mb() {
    let Some(_machine) = shared() else { return };
    for version in runtimes() {
        let mut target = Target::dotnet(version, "Leaks.LargeMapping");
        let sampler =
            Sampler::start(Command::new(MEMSAMPLER).args(["trace", "--pid", &target.pid(), "--min-size", "4 MB"]));
        target.request();
        let text = sampler.stop().stdout;
        for call in ["mmap 40.0 MiB", "malloc 40.0 MiB (41943040 bytes)"] {
            let entry =
                text.split("\n\n").find(|entry| entry.contains(call)).unwrap_or_else(|| panic!("no {call} in {text}"));
            assert!(
                entry.contains("> Shop.Leaks.LoadCatalogue()") && entry.contains("> Shop.Program.Main(string[])"),
                "{entry}"
            );
        }
        assert!(!text.contains("1.0 MiB"), "{text}");
    }
}
