//! The private copies in a file mapping.

use std::process::Command;

use rustix::process::Signal;

use crate::ledger::programs::compiled;
use crate::support::*;

#[track_caller]
fn assert_writers_have_the_copies(resident: &Folded, percent: i64) {
    assert_near(resident.sum("writes_first"), 24 * MIB, percent, "the first writer");
    assert_near(resident.sum("writes_second"), 16 * MIB, percent, "the second writer");
}

#[test]
fn copies_go_to_the_writer_and_the_rest_to_the_reader() {
    let Some(_machine) = alone() else { return };
    let program = compiled("private_file");
    let start = |mode| Target::start(Command::new(&program).arg(mode));
    let options = ["--malloc", "off"];

    let resident = Run::of_request(&mut start("late"), &options).folded("resident");
    assert_writers_have_the_copies(&resident, 10);
    assert_near(resident.sum("reads"), 24 * MIB, 10, "the reader");

    // Here a census has seen the file's pages before they are written to.
    assert_writers_have_the_copies(&Run::of_request(&mut start("early"), &options).folded("resident"), 10);

    // Killed, so that no census need come after the writes, and the copies are estimated from their faults.
    let mut target = start("early");
    let sampler = Sampler::attach(&target, &options);
    target.request();
    target.process.signal(Signal::KILL).unwrap();
    assert_writers_have_the_copies(&sampler.wait().folded("resident"), 30);
}
