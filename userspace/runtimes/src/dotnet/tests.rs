//! The whole watcher against a mock runtime.

use std::io;
use std::os::unix::net::UnixListener;
use std::sync::Arc;
use std::time::{Duration, Instant};

use memsampler_facts::runtime::RuntimeFact::{self, *};
use memsampler_facts::runtime::{Code, CodeChange};
use rustix::process::Signal;

use super::mock::{FLOOD, Mock};
use super::session::{Handler, Session};
use super::*;
use crate::api::options::{Options, RundownPolicy};
use crate::api::poller::SHORT_TICK;
use crate::watcher::Watcher;

const NAMES: Options = Options {
    rundown: RundownPolicy::Auto,
    names: true,
    collections: false,
    launched: false,
    is_one_of_many: false,
    allocations: None,
    events: Vec::new(),
};

pub(super) fn wait_until(mut is_done: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(120);
    while !is_done() {
        assert!(Instant::now() < deadline, "the watcher is stuck");
        std::thread::sleep(SHORT_TICK);
    }
}

fn attach(mock: &Mock, options: Options) -> Watcher {
    let watcher = Watcher::start(Arc::clone(&mock.process), options);
    wait_until(|| watcher.is_ready());
    watcher
}

/// The watcher's facts, except for the measurements of the mock's own memory.
fn facts_of(watcher: &Watcher) -> Vec<RuntimeFact> {
    watcher.drain().into_iter().filter(|fact| !matches!(fact, DiagnosticsOverhead { .. })).collect()
}

fn drain_until(watcher: &Watcher, is_wanted: impl Fn(&RuntimeFact) -> bool) -> Vec<RuntimeFact> {
    let mut facts = Vec::new();
    wait_until(|| {
        facts.extend(facts_of(watcher));
        facts.iter().any(&is_wanted)
    });
    facts
}

fn loaded(time: u64, start: u64, name: &str) -> RuntimeFact {
    CodeLoaded(Code { time, start, size: Some(16), name: name.into(), is_stub: false, is_dynamic: false })
}

fn whole_rundown() -> [RuntimeFact; 3] {
    [Identified(".NET 8.0.15".into()), loaded(0, 0x1000, "Shop.Cart.Old(int)"), NamesComplete(true)]
}

fn only_warning(facts: &[RuntimeFact]) -> &str {
    let mut warnings = facts.iter().filter_map(|fact| if let Warning(text) = fact { Some(text) } else { None });
    let first = warnings.next().unwrap();
    assert_eq!(warnings.next(), None);
    first
}

fn write_perf_map(mock: &Mock) {
    let path = mock.directory.path().join(format!("perf-{}.map", mock.process.pid()));
    std::fs::write(path, "3000 10 void [Shop] Shop.Cart::Mapped()[Optimized]\n").unwrap();
}

#[test]
fn takes_a_rundown_inside_a_live_session_and_ignores_the_perf_map() {
    let mut mock = Mock::start("healthy", "relative/tmp");
    write_perf_map(&mock);
    let mut watcher = attach(&mock, NAMES);
    assert_eq!(facts_of(&watcher), whole_rundown());
    watcher.finish();
    drain_until(&watcher, |fact| *fact == loaded(77, 0x2000, "Shop.Cart.Last(int)"));
    ["start 0", "start 1", "stop 1", "stop 0"].into_iter().for_each(|line| mock.expect(line));
}

#[test]
fn finds_a_socket_whose_path_was_cut() {
    let mock = Mock::start("healthy", &"long".repeat(21));
    assert_eq!(facts_of(&attach(&mock, NAMES)), whole_rundown());
}

#[test]
fn finds_a_socket_with_another_key() {
    let mock = Mock::start("other key", ".");
    assert_eq!(facts_of(&attach(&mock, NAMES)), whole_rundown());
}

#[test]
fn a_rundown_with_losses_is_not_complete() {
    let facts = facts_of(&attach(&Mock::start("lossy", "."), NAMES));
    assert!(facts.ends_with(&[Lost(3), NamesComplete(false)]) && !facts.contains(&NamesComplete(true)));
    assert!(only_warning(&facts).contains("did not fit"));
}

#[test]
fn a_silent_runtime_gives_one_warning_and_the_perf_map() {
    let mock = Mock::start("silent", ".");
    write_perf_map(&mock);
    let facts = facts_of(&attach(&mock, NAMES));
    assert!(only_warning(&facts).contains("does not answer"));
    let is_mapped =
        |change: &CodeChange| matches!(change, CodeChange::Listed(code, _) if code.name == "Shop.Cart.Mapped()");
    assert!(facts.iter().any(|fact| matches!(fact, CodeUpdate(news) if is_mapped(&news.change))));
}

#[test]
fn a_garbled_reply_gives_one_warning() {
    assert!(only_warning(&facts_of(&attach(&Mock::start("garbage", "."), NAMES))).contains("makes no sense"));
}

#[test]
fn a_damaged_stream_is_stopped_and_reported() {
    let mut mock = Mock::start("damaged", ".");
    let watcher = attach(&mock, Options { collections: true, ..Options::default() });
    let facts = drain_until(&watcher, |fact| matches!(fact, Warning(_)));
    assert!(only_warning(&facts).contains("damaged object header at byte 102"));
    ["start 0", "stop 0"].into_iter().for_each(|line| mock.expect(line));
}

#[test]
fn sends_nothing_to_another_process_at_the_socket() {
    let mock = Mock::start("healthy", ".");
    let path = std::fs::read_dir(&mock.directory).unwrap().next().unwrap().unwrap().path();
    std::fs::remove_file(&path).unwrap();
    let impostor = UnixListener::bind(&path).unwrap();
    assert_eq!(facts_of(&attach(&mock, NAMES)), []);
    assert_eq!(io::read_to_string(impostor.accept().unwrap().0).unwrap(), "");
}

#[test]
fn the_stream_is_read_although_the_consumer_never_drains() {
    let mut mock = Mock::start("flood", ".");
    let watcher = attach(&mock, Options { rundown: RundownPolicy::Off, ..NAMES });
    // The mock says this only once it has written everything.
    mock.expect("start 0");
    let mut accounted = 0;
    let mut has_gap = false;
    wait_until(|| {
        for fact in facts_of(&watcher) {
            has_gap |= fact == NamesComplete(false);
            accounted += if let Lost(count) = fact { count } else { matches!(fact, CodeLoaded(_)).into() };
        }
        accounted == FLOOD
    });
    assert!(has_gap);
}

#[test]
fn suspends_while_the_target_is_stopped_and_resumes_with_a_new_rundown() {
    let mut mock = Mock::start("healthy", ".");
    let watcher = attach(&mock, NAMES);
    assert_eq!(facts_of(&watcher), whole_rundown());
    mock.process.signal(Signal::STOP).unwrap();
    wait_until(|| mock.process.status().unwrap().stopped);
    watcher.suspend();
    watcher.resume();
    assert!(only_warning(&drain_until(&watcher, |fact| matches!(fact, Warning(_)))).contains("is stopped"));
    mock.process.signal(Signal::CONT).unwrap();
    assert!(drain_until(&watcher, |fact| *fact == NamesComplete(true)).ends_with(&whole_rundown()[1..]));
    drop(watcher);
    let log = ["start 0", "start 1", "stop 1", "stop 0", "start 2", "start 3", "stop 3", "stop 2"];
    log.into_iter().for_each(|line| mock.expect(line));
}

#[test]
fn a_restart_forgets_the_old_image() {
    let mock = Mock::start("healthy", ".");
    let watcher = attach(&mock, NAMES);
    watcher.restart();
    wait_until(|| watcher.is_ready());
    assert_eq!(facts_of(&watcher), whole_rundown());
}

#[test]
fn settings_come_without_names_or_a_rundown() {
    let mut mock = Mock::start("healthy", ".");
    let mut watcher = attach(&mock, Options { collections: true, ..Options::default() });
    assert!(facts_of(&watcher).contains(&Setting("server GC".into(), "off".into())));
    watcher.finish();
    ["start 0", "stop 0"].into_iter().for_each(|line| mock.expect(line));
}

#[test]
fn a_restart_keeps_the_losses_and_warnings() {
    let mock = Mock::start("lossy", ".");
    let watcher = attach(&mock, NAMES);
    watcher.suspend();
    watcher.restart();
    assert!(matches!(facts_of(&watcher)[..], [Warning(_), Lost(3)]));
}

#[test]
fn the_rundown_takes_back_a_limit_that_was_guessed() {
    let mock = Mock::start("limited", ".");
    let mut watcher = attach(&mock, Options { collections: true, ..NAMES });
    watcher.finish();
    let limit = |fact| if let Setting(key, value) = fact { (key == "heap hard limit").then_some(value) } else { None };
    assert_eq!(facts_of(&watcher).into_iter().filter_map(limit).collect::<Vec<_>>(), ["4096", ""]);
}

#[test]
fn a_handler_that_panics_ends_its_session() {
    struct Faulty;
    impl Handler for Faulty {
        fn event(&mut self, _event: &crate::dotnet::nettrace::Event, _time: u64, _pointer_size: usize) {
            panic!("on purpose");
        }
        fn lost(&mut self, _events: u64) {}
    }
    let mut mock = Mock::start("eager", ".");
    let connections = Arc::default();
    let client = locate::listening(&mock.process, &connections, false).unwrap();
    let session = Session::start(&client, &gc::TRACING, Default::default(), Faulty).unwrap();
    wait_until(|| session.outcome().is_some());
    assert!(session.outcome().unwrap().as_ref().is_err_and(|error| !session::is_hang_up(error)));
    ["start 0", "stop 0"].into_iter().for_each(|line| mock.expect(line));
}

#[test]
fn a_pdb_is_found_in_a_chroot() {
    if !rustix::process::geteuid().is_root() {
        return println!("SKIPPED: needs root");
    }
    let mock = Mock::start("chrooted", ".");
    assert!(!code::any_has_pdb(&mock.process));
    std::fs::write(mock.directory.path().join("Shop.pdb"), "").unwrap();
    assert!(code::any_has_pdb(&mock.process));
}
