//! However top ends or stops, the terminal comes back and the recording is whole.

use memsampler_recording::Recording;
use memsampler_recording::schema::Event;
use memsampler_top::{Look, Terminal, Top};
use rustix::process::Signal;
use rustix::termios::{Action, LocalModes, tcflow, tcgetattr};

use super::{Pane, read, wait_for_more};
use crate::support::*;

const KEEP: &str = "--malloc probe -o all.msrec";

fn is_whole(pane: &Pane) -> bool {
    read(&pane.file("all.msrec")).is_some_and(|recording| recording.damage.is_none())
}

#[test]
fn on_ctrl_c_a_signal_and_the_targets_exit() {
    let Some(_machine) = shared() else { return };
    let endings: [fn(&Pane, &mut Target); 4] = [
        |pane, _| pane.press(&["C-c"]),
        |pane, _| pane.job().signal(Signal::TERM).unwrap(),
        |pane, _| pane.job().signal(Signal::HUP).unwrap(),
        |_, target| assert_eq!(target.finish().code(), Some(3)),
    ];
    for end in endings {
        let mut target = Target::native(&["peak"]);
        let pane = Pane::top(&target, KEEP);
        end(&pane, &mut target);
        assert_eq!(pane.status_when_restored(), 0);
        assert!(is_whole(&pane));
        assert_eq!(pane.scrollback().contains("until it exited"), target.process.has_exited());
    }
}

#[test]
fn when_the_terminal_goes_though_hang_ups_are_ignored() {
    let Some(_machine) = shared() else { return };
    let target = Target::native(&["peak"]);
    let pane = Pane::new();
    pane.enter(&format!("trap '' HUP; '{MEMSAMPLER}' top --pid {} {KEEP}", target.pid()));
    pane.wait_for(&["where it is"]);
    let top = pane.job();
    pane.tmux(&["kill-server"]);
    assert!(top.wait_for_exit(patience()) && is_whole(&pane));
}

#[test]
fn after_an_error() {
    let Some(_machine) = shared() else { return };
    let target = Target::native(&["peak"]);
    let pane = Pane::top(&target, "-o /dev/full");
    pane.wait_for(&["warning: cannot write /dev/full"]);
    pane.press(&["q"]);
    assert_eq!(pane.status_when_restored(), 1);
    pane.wait_for(&["error: cannot write /dev/full"]);
}

/// Runs itself again inside the terminal.
#[test]
fn after_a_panic() {
    if std::env::var_os("PANIC_IN_TOP").is_some() {
        let terminal = Terminal::guarded();
        let look = Look { color: true, unicode: true };
        let _top = Top::start(terminal.clone(), look, Default::default(), |_, _| Ok(())).unwrap();
        terminal.open();
        let is_taken = || !tcgetattr(std::io::stdin()).unwrap().local_modes.contains(LocalModes::ICANON);
        wait_until("top has the terminal", is_taken);
        panic!("on purpose");
    }
    let pane = Pane::new();
    let tests = std::env::current_exe().unwrap();
    pane.enter(&format!(
        "RUST_BACKTRACE=0 PANIC_IN_TOP=1 '{}' --nocapture top::endings::after_a_panic",
        tests.display()
    ));
    pane.wait_for(&["on purpose", "1 failed"]);
    assert_eq!(pane.status_when_restored(), 101);
}

#[test]
fn ctrl_z_lets_go_and_comes_back_whole() {
    let Some(_machine) = shared() else { return };
    let mut target = Target::native(&["peak"]);
    let pane = Pane::top(&target, KEEP);
    let top = pane.job();
    assert!(target.is_probed());
    pane.press(&["C-z"]);
    assert!(pane.status_when_restored() > 128);
    assert!(top.status().unwrap().stopped && !target.is_probed());

    // In the background it records, and leaves the terminal to the shell.
    pane.enter("bg");
    let watches = |recording: Recording| {
        let events = recording.processes.values().flat_map(|record| &record.timeline.events);
        events.filter(|event| event.name == Event::MALLOC_WATCHED).count()
    };
    wait_until("the probes are back", || read(&pane.file("all.msrec")).map(watches) == Some(2));
    target.request();
    assert_eq!(pane.status_when_restored(), 0);
    pane.enter("fg");
    pane.wait_for(&["where it is", "in candidates", "> holds_after_peak", "q quit"]);
    pane.press(&["q"]);
    assert_eq!(pane.status_when_restored(), 0);
}

#[test]
fn a_blocked_terminal_holds_nothing_up() {
    let Some(_machine) = shared() else { return };
    let target = Target::native(&["peak"]);
    let pane = Pane::top(&target, KEEP);
    let top = pane.job();
    tcflow(&pane.tty, Action::OOff).unwrap();
    wait_for_more(&pane.file("all.msrec"));
    top.signal(Signal::TERM).unwrap();
    wait_until("the recording is whole", || is_whole(&pane));
    assert!(!target.is_probed());
    tcflow(&pane.tty, Action::OOn).unwrap();
    assert_eq!(pane.status_when_restored(), 0);
    assert!(pane.scrollback().contains("recorded for"));
}
