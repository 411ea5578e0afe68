//! What every format must own up to.

use std::process::Output;

use memsampler_recording::schema::{Event, Metric};

use super::filters::three_leaks;
use super::made::{Made, assert_says, text};
use crate::support::*;

fn said(output: Output) -> String {
    assert!(output.status.success());
    [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned()).concat()
}

#[test]
fn every_format_says_what_is_missing() {
    let mut made = three_leaks();
    made.recording.header.min_size = 4096;
    made.recording.processes.insert(2, Default::default());
    made.record().quality.overflowed = 5;
    made.record().quality.warnings.push("the runtime fell silent".into());
    let saved = made.save();
    for format in ["text", "folded", "pprof", "svg", "speedscope", "jfr"] {
        let options = ["-f", format, "--where", "thred=worker"];
        let diff = (!["speedscope", "jfr"].contains(&format)).then(|| saved.diff(&saved, &options));
        for output in [saved.report(&options)].into_iter().chain(diff).map(said) {
            for note in ["5 items did not fit", "below 4.0 KiB", "fell silent", "2 processes", "`thred=worker`"] {
                assert_says(&output, &[note]);
            }
        }
    }
}

#[test]
fn jfr_warns_of_every_metric_that_it_holds() {
    let mut made = three_leaks();
    made.add(Metric::GcAlloc, &["Shop.Cart.Buy()", "=string"], &[], 100).record().quality.lost_runtime_events = 7;
    assert_says(&said(made.save().report(&["-f", "jfr"])), &["warning: 7 events got lost"]);
}

#[test]
fn a_live_run_gives_each_warning_once() {
    let Some(_machine) = shared() else { return };
    let output = memsampler(&["--malloc", "off", "--snapshot-when", "rss=1TiB", "-f", "folded", "--", "sleep", "0.2"]);
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert_eq!(stderr.matches("was never met").count(), 1, "{stderr}");
}

#[test]
fn the_largest_numbers_overflow_nothing() {
    let mut made = three_leaks();
    let record = made.record();
    (record.ledgers[0].rss, record.ledgers[10].rss) = (1 << 63, 1);
    text(made.save().report(&[]));

    let mut made = Made::new();
    made.add(Metric::MallocTotal, &["Shop.Cart.Buy()"], &[], 100);
    made.recording.duration = u64::MAX;
    let record = made.record();
    (record.intervals[9].start, record.intervals[9].end) = (u64::MAX, u64::MAX);
    for (time, name) in [(5, Event::MALLOC_UNWATCHED), (u64::from(u32::MAX) * 1_000_000_000, Event::MALLOC_WATCHED)] {
        record.timeline.events.push(Event { time, name: name.into(), ..Event::default() });
    }
    let saved = made.save();
    ["text", "jfr"].into_iter().for_each(|format| drop(said(saved.report(&["-f", format]))));
}
