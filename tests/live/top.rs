//! What `memsampler top` shows in a real terminal.

mod endings;
pub mod pane;

use std::path::Path;
use std::process::Command;

use memsampler_recording::Recording;

use crate::errors::assert_fails;
use crate::support::*;
use pane::Pane;

fn read(path: &Path) -> Option<Recording> {
    Recording::read(std::fs::File::open(path).ok()?).ok()
}

/// Waits until the recording at `path` has grown by two seconds, in which the screen would have changed.
fn wait_for_more(path: &Path) {
    let seconds = || read(path).map_or(0, |recording| recording.duration / 1_000_000_000);
    let before = seconds();
    wait_until("the recording goes on", || seconds() >= before + 2);
}

#[test]
fn names_a_leak_and_drills_down_to_its_stack() {
    let Some(_machine) = shared() else { return };
    let Some(version) = runtimes().next() else { return };
    let target = Target::dotnet(version, "Leaks.Steady");
    let pane = Pane::top(&target, "--malloc probe");
    let leak = "> Shop.Cart.Checkout(int, string)";
    pane.wait_for(&[&format!(".NET {version}"), "1. native-leak", "malloc-in-use", "RSS", "[malloc-live]", leak]);
    pane.press(&["Enter"]);
    pane.wait_for(&["stack 1 of", "malloc", leak, "> Shop.Leaks.HandleOrder()", "> Shop.Program.Main(string[])"]);
    pane.press(&["f"]);
    pane.wait_for(&["findings", "1. native-leak", "fix Pair each allocation", leak]);
    pane.press(&["c"]);
    pane.wait_for(&["what it is", "in the heaps", "malloc-in-use", "who holds it", "Enter holders"]);
    pane.press(&["?"]);
    pane.wait_for(&["keys", "pause the screen", "marks"]);
    pane.press(&["Escape"]);
    for (width, height, texts) in [
        (160, 50, &["reserved trend", "count culprit", leak, "its largest stack", leak, "q quit"][..]),
        (30, 4, &["dotnet", "native-leak", "RSS"]),
        (1, 1, &[]),
        (80, 24, &["committed trend", leak, "q quit"]),
    ] {
        pane.resize(width, height);
        pane.wait_for(texts);
    }
    pane.press(&["q"]);
    assert_eq!(pane.status_when_restored(), 0);
    assert!(pane.scrollback().contains("recorded for"));
}

#[test]
fn switches_sorts_pauses_and_saves() {
    let Some(_machine) = shared() else { return };
    let mut target = Target::native(&["phases"]);
    let pane = Pane::top(&target, &format!("{} -o all.msrec", EXACT.join(" ")));
    target.request();
    pane.wait_for(&["15.6 KiB allocated and not freed", "8.8 KiB 56%", "> late", "6.8 KiB 44%", "> early"]);
    pane.press(&["o", "o", "o"]);
    pane.wait_for(&["▼culprit", "> early", "> late"]);
    pane.press(&["Down", "Enter"]);
    pane.wait_for(&["late 8.8 KiB", "(1 block)", "malloc > late", "> main"]);

    pane.press(&["Enter", "p"]);
    let paused = pane.wait_for(&["PAUSED", "> late", "p resume"]);
    target.request();
    wait_for_more(&pane.file("all.msrec"));
    assert_eq!(pane.wait_for(&[]), paused);
    pane.press(&["Tab", "Tab", "Tab", "Tab"]);
    pane.wait_for(&["PAUSED", "[malloc-total]", "15.6 KiB allocated, whether freed or not"]);
    pane.press(&["p"]);
    assert!(!pane.wait_for(&["live", "[malloc-total]", "31.2 KiB"]).contains("cpu"));

    let name = format!("workloads-{}.msrec", target.pid());
    std::fs::write(pane.file(&name), "precious").unwrap();
    pane.press(&["s", "Enter"]);
    pane.wait_for(&[&format!("{name} exists"), "save as:"]);
    pane.press(&["C-u", "missing/x.msrec", "Enter"]);
    pane.wait_for(&["cannot write missing/x.msrec", "save as:"]);
    pane.press(&["C-u", "now.msrec", "Enter"]);
    pane.wait_for(&["saved now.msrec"]);
    assert_eq!(std::fs::read_to_string(pane.file(&name)).unwrap(), "precious");
    pane.press(&["q"]);
    assert_eq!(pane.status_when_restored(), 0);
    for file in ["now.msrec", "all.msrec"] {
        let report = memsampler(&["report", pane.file(file).to_str().unwrap(), "--format", "folded"]);
        let folded = String::from_utf8(report.stdout).unwrap();
        assert!(folded.contains(";early;malloc 14000\n") && folded.contains(";late;malloc 18000\n"), "{folded}");
        assert_eq!(String::from_utf8_lossy(&report.stderr), "");
    }
}

#[test]
fn marks_estimates_filters_and_offers_the_cpu() {
    let Some(_machine) = shared() else { return };
    let mut target = Target::native(&["family"]);
    let pane = Pane::top(&target, "--malloc probe --sample-interval 16k --cpu --ignore by_mmap_threshold");
    target.request();
    let screen = pane.wait_for(&["cpu", "~", "(filtered) allocated and not freed", "▶ ~", "> by_"]);
    assert!(!screen.contains("by_mmap_threshold"), "{screen}");
    pane.press(&["Tab", "Tab"]);
    pane.wait_for(&["[cpu]", "samples on the CPU"]);
}

#[test]
fn shows_managed_allocations_by_type() {
    let Some(_machine) = shared() else { return };
    let Some(version) = runtimes().last() else { return };
    let target = Target::dotnet(version, "Troubles.GcNotRun");
    let pane = Pane::top(&target, "--malloc off --gc-alloc --group-by type");
    pane.wait_for(&["[resident] gc-alloc"]);
    pane.press(&["Tab"]);
    pane.wait_for(&["[gc-alloc]", "allocated on the GC heap", "per second type", "byte[] Shop.Troubles."]);
}

#[test]
fn names_stay_text_and_no_color_means_none() {
    let Some(_machine) = shared() else { return };
    let folder = tempfile::tempdir().unwrap();
    let program = folder.path().join("日本\x1b[7m語");
    std::os::unix::fs::symlink(Target::program(), &program).unwrap();
    let mut target = Target::start(Command::new(program).arg("hostile"));
    let pane = Pane::new();
    pane.enter(&format!("NO_COLOR=1 '{MEMSAMPLER}' top --pid {} --malloc probe", target.pid()));
    let screen = pane.wait_for(&["日本\\u{1b}[7m語 pid", "where it is"]);
    // The title fills the line but for one cell, and each wide character takes two.
    assert_eq!(screen.lines().next().unwrap().trim_end().chars().count(), 79 - 3, "{screen}");
    target.request();
    pane.wait_for(&["> by_mmap_threshold"]);
    assert!(!pane.scrollback().contains('\x1b'), "{:?}", pane.scrollback());
    pane.press(&["Enter"]);
    pane.wait_for(&["on thread a;b\\n\\u{1b}[2J\"<c>"]);
    pane.press(&["q"]);
    assert_eq!(pane.status_when_restored(), 0);
    assert!(!pane.scrollback().contains('\x1b'), "{:?}", pane.scrollback());
}

#[test]
fn a_warning_shows_during_the_attach_and_on_the_screen() {
    let Some(_machine) = shared() else { return };
    let Some(version) = runtimes().next() else { return };
    let target = Target::dotnet(version, "Leaks.LargeMapping");
    freeze(&target.process);
    let pane = Pane::top(&target, "");
    pane.wait_for(&["w: 1 warning"]);
    assert!(pane.scrollback().contains('\x1b'));
    pane.press(&["w"]);
    pane.wait_for(&["warnings", "-CONT"]);
    pane.press(&["q"]);
    assert_eq!(pane.status_when_restored(), 0);
    let text = pane.scrollback();
    let attach = text.split_once("attaching").and_then(|(_, rest)| rest.split_once("attached"));
    assert!(attach.is_some_and(|(said, _)| said.contains("kill -CONT")), "{text}");
    target.process.signal(rustix::process::Signal::CONT).unwrap();
}

#[test]
fn usage_errors_name_the_alternative() {
    assert_fails(&memsampler(&["top", "--pid", "shop"]), 2, "sudo memsampler --pid shop --duration");
    assert_fails(&memsampler(&["top", "--", "true"]), 2, "start the command elsewhere");
    assert_fails(&memsampler(&["top", "--pid", "shop", "-o", "x.html"]), 2, ".msrec");
    assert_fails(&memsampler(&["top"]), 2, "--pid PID");
}
