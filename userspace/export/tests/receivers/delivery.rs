//! Receivers that are down, slow or unwilling.

use std::sync::mpsc;
use std::time::Duration;

use memsampler_export::Protocol::{Otlp, Parca, Pyroscope};
use memsampler_export::PushSettings;

use crate::mock::{Answer, Mock, status};
use crate::support::{Fixture, wait_until};

/// It is down until [`bring_up`]. A header decides, so that an attempt from before then fails however late it comes.
fn down() -> Mock {
    Mock::start(|_, request| if request.headers.contains_key("up") { Answer::ByTheRules } else { Answer::HangUp })
}

fn bring_up(settings: &mut PushSettings) {
    settings.destinations[0].headers.add("up=yes").unwrap();
}

#[test]
fn every_passing_failure_is_retried_and_nothing_comes_twice() {
    let mock = Mock::start(|index, _| match index {
        0 => Answer::HangUp,
        2 => status(429),
        4 => status(500),
        6 => status(503),
        8 => status(401),
        10 => Answer::With("200 OK\r\nContent-Type: text/html".into(), b"<html>".into()),
        _ => Answer::ByTheRules,
    });
    let fixture = Fixture::new([mock.destination(Pyroscope)]);
    fixture.submit(1..=8);
    let counters = fixture.until(|counters| counters.sent == 8);
    let mut pids = mock.pids();
    pids.sort();
    assert!(pids.into_iter().eq(1..=8));
    assert_eq!((counters.retries, counters.waiting, counters.problem, fixture.files().len()), (6, 0, None, 0));
    let log = fixture.log();
    assert!(log.lines().count() == 2 && log.ends_with("it works again\n"), "{log}");
}

#[test]
fn retry_after_is_obeyed_even_across_a_reload() {
    let slow_down = || Answer::With("429 Too Many Requests\r\nRetry-After: 1".into(), Vec::new());
    let mock = Mock::start(move |index, _| if index == 0 { slow_down() } else { Answer::ByTheRules });
    let fixture = Fixture::new([mock.destination(Parca)]);
    fixture.submit([1]);
    fixture.until(|counters| counters.retries == 1);
    fixture.reload();
    fixture.until(|counters| counters.sent == 1);
    let requests = mock.requests();
    assert!(requests[1].time - requests[0].time >= Duration::from_secs(1));
}

#[test]
fn a_receiver_that_hangs_holds_up_neither_the_caller_nor_another() {
    let (release, held) = mpsc::channel::<()>();
    let slow = Mock::start(move |_, _| held.recv().map_or(Answer::ByTheRules, |()| Answer::HangUp));
    let quick = Mock::strict();
    let fixture = Fixture::new([slow.destination(Parca), quick.destination(Parca)]);
    fixture.submit(1..=50);
    wait_until("the quick one has all", || quick.pids().into_iter().eq(1..=50));
    assert_eq!(fixture.until(|counters| counters.waiting == 50).sent, 0);
    drop(release);
    fixture.until(|counters| counters.sent == 50);
    assert!(slow.pids().into_iter().eq(1..=50));
}

#[test]
fn the_spool_survives_a_restart_and_a_damaged_file() {
    let mock = down();
    let mut fixture = Fixture::new([mock.destination(Pyroscope)]);
    fixture.submit(1..=3);
    fixture.pusher.finish(Duration::ZERO);
    std::fs::write(&fixture.files()[1], "").unwrap();
    bring_up(&mut fixture.settings);
    fixture.restart();
    fixture.submit([4]);
    assert_eq!(fixture.until(|counters| counters.sent == 3).damaged, 1);
    assert_eq!(mock.pids(), [1, 3, 4]);
}

#[test]
fn past_the_cap_the_oldest_are_dropped_and_counted() {
    let mock = down();
    let mut fixture = Fixture::new([mock.destination(Pyroscope)]);
    fixture.settings.spool_size = 2 << 20;
    fixture.reload();
    fixture.submit(1..=520);
    let counters = fixture.until(|counters| counters.dropped == 8);
    assert_eq!((counters.spool_bytes, fixture.files().len()), (2 << 20, 512));
    assert!(fixture.log().contains("the spool is full") && counters.to_string().contains("lost 8 requests (dropped)"));
    bring_up(&mut fixture.settings);
    fixture.reload();
    fixture.until(|counters| counters.sent == 512);
    // The one that was being sent at the time is spared.
    assert!(mock.pids()[1..].iter().copied().eq(10..=520));
}

#[test]
fn a_request_that_is_refused_or_always_fails_blocks_no_other() {
    let mut poison = None;
    let mock = Mock::start(move |index, request| match index {
        0 => Answer::With("400 Bad Request".into(), b"too \x1b[2Jold".into()),
        _ if *poison.get_or_insert_with(|| request.body.clone()) == request.body => status(500),
        _ => Answer::ByTheRules,
    });
    let fixture = Fixture::new([mock.destination(Pyroscope)]);
    fixture.submit(1..=4);
    let counters = fixture.until(|counters| counters.sent == 2);
    assert_eq!((mock.pids(), counters.refused, counters.waiting), (vec![3, 4], 1, 1));
    assert!(fixture.log().contains("refused, and is dropped: 400 Bad Request: too \\u{1b}[2Jold"), "{}", fixture.log());
}

#[test]
fn a_partial_success_counts_as_refused() {
    let mock = Mock::start(|_, _| Answer::With("200 OK".into(), b"\x0a\x08\x08\x01\x12\x04full".into()));
    let fixture = Fixture::new([mock.destination(Otlp)]);
    fixture.submit([1]);
    assert_eq!(
        fixture.until(|counters| counters.refused == 1).problem.unwrap(),
        "1 of its profiles were rejected: full"
    );
}

#[test]
fn a_reload_changes_all_or_nothing() {
    let first = down();
    let second = Mock::strict();
    let mut fixture = Fixture::new([first.destination(Parca)]);
    let mut original = fixture.settings.clone();
    fixture.settings.destinations = vec![second.destination(Parca), second.destination(Otlp)];
    fixture.settings.destinations[1].token_file = Some(fixture.settings.spool_dir.join("missing"));
    let error = format!("{:#}", fixture.pusher.configure(&fixture.settings).unwrap_err());
    assert!(error.contains("cannot read the token file"), "{error}");
    fixture.submit([1]);
    fixture.until(|counters| counters.retries > 0);

    fixture.settings.destinations.pop();
    fixture.reload();
    fixture.submit([2]);
    fixture.until(|counters| counters.sent == 1);
    assert!(fixture.log().contains("holds requests for a destination that is not set"));

    bring_up(&mut original);
    fixture.pusher.configure(&original).unwrap();
    wait_until("its backlog is sent", || first.pids() == [1]);
    assert_eq!(second.pids(), [2]);
}
