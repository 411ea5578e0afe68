//! Cases in Rust. docs/internals/corpus.md has the protocol.

use std::collections::VecDeque;
use std::hint::black_box;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

#[inline(never)]
fn encode_event(queue: &Sender<Vec<u8>>) {
    queue.send(vec![b'e'; 4000]).unwrap();
}

/// The consumer of an unbounded channel takes only a third of what is sent.
fn slow_consumer() -> Box<dyn FnMut()> {
    let (sender, receiver) = mpsc::channel();
    Box::new(move || {
        (0..30).for_each(|_| encode_event(&sender));
        receiver.try_iter().take(10).for_each(|event| drop(black_box(event)));
    })
}

#[inline(never)]
fn record_sample(window: &mut VecDeque<String>) {
    window.push_back("sample ".repeat(700));
}

/// A full window, in which each entry lives for 20 s.
fn sliding_window() -> Box<dyn FnMut()> {
    let mut window = VecDeque::new();
    (0..6000).for_each(|_| record_sample(&mut window));
    Box::new(move || {
        for _ in 0..30 {
            black_box(window.pop_front());
            record_sample(&mut window);
        }
    })
}

fn setting(name: &str, otherwise: u64) -> u64 {
    std::env::var(name).map_or(otherwise, |text| text.parse().unwrap())
}

fn main() {
    let mut step = match std::env::args().nth(1).as_deref() {
        Some("slow-consumer") => slow_consumer(),
        Some("sliding-window") => sliding_window(),
        _ => panic!("no such case"),
    };
    let (sender, lines) = mpsc::channel();
    std::thread::spawn(move || std::io::stdin().lines().map_while(Result::ok).try_for_each(|line| sender.send(line)));
    (0..setting("CORPUS_HEAD_START", 0)).for_each(|_| step());
    println!("ready");

    let start = Instant::now();
    let mut first_line = None;
    for number in 0..10 * setting("CORPUS_SECONDS", 600) {
        let wait = Duration::from_millis(100 * number).saturating_sub(start.elapsed());
        match lines.recv_timeout(wait) {
            Err(RecvTimeoutError::Timeout) => step(),
            line => {
                first_line = line.ok();
                break;
            }
        }
    }
    for line in first_line.into_iter().chain(lines) {
        if line == "step" {
            step();
        }
        println!("done");
    }
}
