//! The command line of `cargo xtask`. For this test's sake `cargo test` also builds the program, which CI then runs.

use std::process::Command;

#[test]
fn a_wrong_task_or_option_gets_the_usage() {
    for arguments in [&[][..], &["deploy"], &["dist", "--binary"], &["vm", "--kernel"], &["vm", "--arch", "mips"]] {
        let output = Command::new(env!("CARGO_BIN_EXE_xtask")).args(arguments).output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && said.contains("usage: cargo xtask"), "{arguments:?}: {said}");
    }
}
