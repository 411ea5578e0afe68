//! `-o` loses nothing that was there, and `-o -` is standard output.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, Output};

use memsampler_recording::Recording;

use super::assert_fails;
use crate::support::*;
use crate::top::pane::Pane;

const RECORDING: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/recordings/version-1.msrec");
const BRIEFLY: [&str; 4] = ["--malloc", "off", "--duration", "1ms"];

fn run_in(folder: impl AsRef<Path>, arguments: &[&str]) -> Output {
    Command::new(MEMSAMPLER).current_dir(folder).args(arguments).output().unwrap()
}

/// Gives what it said on stderr.
#[track_caller]
fn succeed_in(folder: impl AsRef<Path>, arguments: &[&str]) -> String {
    let output = run_in(folder, arguments);
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success(), "{stderr}");
    stderr
}

fn listing(folder: impl AsRef<Path>) -> BTreeSet<String> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
}

/// The pid in a recording that is whole, with nothing after it.
#[track_caller]
fn pid_in(mut bytes: &[u8]) -> String {
    let recording = Recording::read(&mut bytes).unwrap();
    assert!(recording.damage.is_none() && bytes.is_empty());
    recording.processes[&1].process.pid.to_string()
}

#[test]
fn each_command_that_records_keeps_every_earlier_recording() {
    let Some(_machine) = shared() else { return };
    let Some(version) = runtimes().last() else { return };
    let target = Target::dotnet(version, "Leaks.LargeMapping");
    let pid = target.pid();
    let folder = tempfile::tempdir().unwrap();
    let read = |name: &str| fs::read(folder.path().join(name)).unwrap();
    fs::write(folder.path().join("a.msrec"), "whatever was there").unwrap();
    let record = [&["--pid", &pid][..], &BRIEFLY].concat();
    let mut earlier = Vec::new();
    for command in [&record[..], &["heap", "--pid", &pid], &["report", RECORDING]] {
        earlier.push(read("a.msrec"));
        let stderr = succeed_in(&folder, &[command, &["-o", "a.msrec"]].concat());
        assert!(stderr.contains(&format!("kept the earlier a.msrec as a.old-{}.msrec", earlier.len())), "{stderr}");
    }
    assert_eq!(["a.old-1.msrec", "a.old-2.msrec", "a.old-3.msrec"].map(read), earlier[..]);
    assert_eq!([pid_in(&earlier[1]), pid_in(&earlier[2])], [pid.clone(), pid]);
    assert_eq!(report(&folder.path().join("a.msrec"), &[]), report(RECORDING.as_ref(), &[]));
    assert_eq!(listing(&folder).len(), 4);
}

#[test]
fn top_keeps_an_earlier_recording_and_can_record_to_stdout() {
    let Some(_machine) = shared() else { return };
    let target = Target::native(&["peak"]);
    for (redirection, name) in [("-o a.msrec", "a.msrec"), ("-o - > b.msrec", "b.msrec")] {
        let pane = Pane::new();
        fs::copy(RECORDING, pane.file("a.msrec")).unwrap();
        pane.enter(&format!("'{MEMSAMPLER}' top --pid {} --malloc off {redirection}", target.pid()));
        pane.wait_for(&["where it is", "q quit"]);
        pane.press(&["q"]);
        assert_eq!(pane.status_when_restored(), 0);
        assert_eq!(pid_in(&fs::read(pane.file(name)).unwrap()), target.pid());
        if name == "a.msrec" {
            assert!(pane.scrollback().contains("kept the earlier a.msrec as a.old-1.msrec"));
            assert_eq!(fs::read(pane.file("a.old-1.msrec")).unwrap(), fs::read(RECORDING).unwrap());
        }
    }
}

#[test]
fn a_report_replaces_a_report_and_keeps_what_cannot_be_made_again() {
    let folder = tempfile::tempdir().unwrap();
    let at = |name: &str| folder.path().join(name);
    for name in ["a.html", "a.txt", "a.pprof", "a.html", "a.txt", "a.pprof"] {
        assert!(!succeed_in(&folder, &["report", RECORDING, "-o", name]).contains("kept"));
    }
    assert_eq!(listing(&folder).len(), 3);

    let mut foreign = memsampler_pprof::decode(File::open(at("a.pprof")).unwrap()).unwrap();
    foreign.strings.iter_mut().for_each(|text| *text = text.replace("#memsampler", "another tool"));
    foreign.write(File::create(at("profile")).unwrap()).unwrap();
    fs::copy(RECORDING, at("recording")).unwrap();
    fs::write(at("trace"), b"Nettrace\x14\0\0\0").unwrap();
    for name in ["profile", "recording", "trace"] {
        let before = fs::read(at(name)).unwrap();
        succeed_in(&folder, &["report", RECORDING, "-o", name]);
        assert_eq!(fs::read(at(&format!("{name}.old-1"))).unwrap(), before);
        assert_eq!(fs::read(at(name)).unwrap(), fs::read(at("a.txt")).unwrap());
    }
}

#[test]
fn a_link_stays_and_the_earlier_file_is_kept_beside_its_target() {
    let folder = tempfile::tempdir().unwrap();
    let real = folder.path().canonicalize().unwrap().join("real");
    fs::create_dir(&real).unwrap();
    fs::write(real.join("a.msrec"), "earlier").unwrap();
    std::os::unix::fs::symlink("real/a.msrec", folder.path().join("latest.msrec")).unwrap();
    let stderr = succeed_in(&folder, &["report", RECORDING, "-o", "latest.msrec"]);
    let kept = Path::new(stderr.trim_end().rsplit_once(" as ").unwrap().1);
    assert_eq!(kept, real.join("a.old-1.msrec"));
    assert_eq!(fs::read_to_string(kept).unwrap(), "earlier");
    assert!(folder.path().join("latest.msrec").is_symlink());
}

#[test]
fn a_second_writer_is_refused_and_the_first_goes_on() {
    let Some(_machine) = shared() else { return };
    let target = Target::native(&["peak"]);
    let pid = target.pid();
    let folder = tempfile::tempdir().unwrap();
    // The first round makes a new file, and the second replaces one.
    for files in 1..=2 {
        let record = ["--pid", &pid, "--malloc", "off", "-o", "a.msrec"];
        let first = Sampler::start(Command::new(MEMSAMPLER).current_dir(&folder).args(record));
        for command in [&["--pid", &pid][..], &["heap", "--pid", &pid], &["report", RECORDING]] {
            assert_fails(&run_in(&folder, &[command, &["-o", "a.msrec"]].concat()), 1, "another memsampler is writing");
        }
        first.stop();
        assert_eq!(pid_in(&fs::read(folder.path().join("a.msrec")).unwrap()), pid);
        assert_eq!(listing(&folder).len(), files);
    }
}

#[test]
fn a_full_disk_or_a_failed_start_leaves_the_old_file_whole_and_no_other() {
    let Some(_machine) = shared() else { return };
    let target = Target::native(&["peak"]);
    let pid = target.pid();
    // Each old file takes one page. One more is free, so that a report fails halfway.
    let script = r#"mount -t tmpfs -o size=$(($0 * $(getconf PAGESIZE))) none /mnt && cd /mnt &&
                    echo old > a.html && echo old > a.msrec && "$@" > /dev/null; echo $? $(ls -A) $(cat *)"#;
    for (pages, arguments, cause) in [
        ("3", &["report", RECORDING, "-o", "a.html"][..], "free some space"),
        ("3", &["report", RECORDING, "-o", "new.html"], "free some space"),
        ("2", &["report", RECORDING, "-o", "a.msrec"], "free some space"),
        ("2", &["--pid", &pid, "--malloc", "off", "-o", "a.msrec"], "free some space"),
        ("99", &["-o", "a.msrec", "--", "no-such-program"], "cannot run"),
        ("99", &["-o", "new.msrec", "--pid", "4194305"], "no process"),
    ] {
        let mut command = Command::new("unshare");
        let output = command.args(["--mount", "sh", "-c", script, pages, MEMSAMPLER]).args(arguments).output().unwrap();
        assert!(String::from_utf8_lossy(&output.stderr).contains(cause), "{output:?}");
        assert_eq!(String::from_utf8_lossy(&output.stdout), "1 a.html a.msrec old old\n", "{arguments:?}");
    }
}

#[test]
fn nothing_but_the_recording_goes_to_stdout() {
    let Some(_machine) = shared() else { return };
    let Some(version) = runtimes().last() else { return };
    let target = Target::dotnet(version, "Leaks.LargeMapping");
    let pid = target.pid();
    let folder = tempfile::tempdir().unwrap();
    let record = [&["--pid", &pid][..], &BRIEFLY].concat();
    for (command, path) in [(&record[..], "-"), (&record, "/dev/stdout"), (&["heap", "--pid", &pid], "-")] {
        let output = run_in(&folder, &[command, &["-o", path]].concat());
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success() && stderr.contains(&format!("dotnet (pid {pid}")), "{stderr}");
        assert_eq!(pid_in(&output.stdout), pid);
    }
    let launched = run_in(&folder, &["--malloc", "off", "-o", "-", "--", "sh", "-c", "echo said by $$"]);
    let said = format!("said by {}\n", pid_in(&launched.stdout));
    assert!(String::from_utf8_lossy(&launched.stderr).contains(&said));
    assert_fails(&run_in(&folder, &["--pid", &pid, "-o", "-", "--format", "json"]), 2, "cannot both go to stdout");
    assert!(listing(&folder).is_empty());
}

#[test]
fn a_terminal_gets_no_recording() {
    let pane = Pane::new();
    for (index, command) in ["-o - -- true", "-o /dev/tty -- true", "top --pid 4194305 -o -"].into_iter().enumerate() {
        pane.enter(&format!("'{MEMSAMPLER}' {command}"));
        pane.wait("the refusal", |screen| screen.matches("error: a recording is binary").count() == index + 1);
    }
}

#[test]
fn a_file_that_the_shell_has_opened_is_not_emptied() {
    let log = tempfile::NamedTempFile::new().unwrap();
    let script = r#"echo old > "$0" && "$@" -o /dev/stdout >> "$0" && "$@" -o /dev/fd/3 3>> "$0""#;
    let status =
        Command::new("sh").args(["-c", script]).arg(log.path()).args([MEMSAMPLER, "report", RECORDING]).status();
    assert!(status.unwrap().success());
    assert_eq!(fs::read_to_string(&log).unwrap(), format!("old\n{}", report(RECORDING.as_ref(), &[]).repeat(2)));
}
