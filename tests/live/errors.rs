//! Each mistake gets one clear line with its remedy.

mod joined;
mod outputs;

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::{Command, Output};

use crate::support::*;

#[track_caller]
pub fn assert_fails(output: &Output, status: i32, remedy: &str) {
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(message.starts_with("error: ") && message.lines().count() == 1 && message.contains(remedy), "{message}");
    assert_eq!((output.status.code(), output.stdout.len()), (Some(status), 0), "{message}");
}

/// Runs memsampler in a mount namespace of its own, after `setup`.
pub fn after_mounting(setup: &str, arguments: &[&str]) -> Output {
    let script = format!("{setup} && exec \"$@\"");
    Command::new("unshare").args(["--mount", "sh", "-c", &script, "sh", MEMSAMPLER]).args(arguments).output().unwrap()
}

#[test]
fn bad_options() {
    for (arguments, remedy) in [
        (&["--pid", "1", "--duration", "soon"][..], "such as 30, 500ms"),
        (&["--pid", "1", "--min-size", "4 parsecs"], "such as 4096"),
        (&["--pid", "1", "--malloc", "all"], "auto, probe"),
        (&["--pid", "1", "--max-overhead", "0"], "above 0"),
        (&["--pid", "1", "--label", "x"], "KEY=VALUE"),
        (&["--pid", "1", "-o", "report.json"], "--format"),
        (&["--pid", "1", "--", "true"], "cannot be used with"),
        (&["--pdi", "1"], "see --help"),
        (&["--cpu"], "--pid PID"),
        (&["trace"], "--pid PID"),
        (&["report"], "FILE.msrec"),
        (&["report", "x.msrec", "--metric", "heap"], "malloc-live"),
        (&["report", "x.msrec", "-o", "x.docx"], "--format"),
    ] {
        assert_fails(&memsampler(arguments), 2, remedy);
    }
}

#[test]
fn no_such_process_or_recording() {
    assert_fails(&memsampler(&["--pid", "4194305"]), 1, "no process has pid 4194305");
    assert_fails(&memsampler(&["--pid", "99999999999"]), 1, "no process has pid");
    assert_fails(&memsampler(&["--pid", "no-such-program"]), 1, "ps -e");
    assert_fails(&memsampler(&["report", "no-such.msrec"]), 1, "check the path");
    assert_fails(&memsampler(&["report", MEMSAMPLER]), 1, "not a memsampler recording");
}

#[test]
fn no_privilege_is_needed_only_for_reports() {
    let Some(_machine) = alone() else { return };
    let mut target = Target::native(&["peak"]);
    let run = Run::of_request(&mut target, EXACT);
    assert_eq!(run.path().metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let folder = run.path().parent().unwrap().to_owned();
    std::fs::copy(MEMSAMPLER, folder.join("memsampler")).unwrap();
    for path in [&folder, &run.path()] {
        std::fs::set_permissions(path, PermissionsExt::from_mode(0o755)).unwrap();
    }
    let as_nobody =
        |arguments: &[&str]| Command::new(folder.join("memsampler")).args(arguments).uid(65534).output().unwrap();
    assert_fails(&as_nobody(&["--pid", &target.pid()]), 1, "sudo");
    assert_fails(&as_nobody(&["--", "true"]), 1, "sudo");
    assert_eq!(String::from_utf8(as_nobody(&["report", run.path().to_str().unwrap()]).stdout).unwrap(), run.stdout);
    let doctor = as_nobody(&["doctor"]);
    assert!(doctor.status.code() == Some(1) && String::from_utf8_lossy(&doctor.stdout).contains("sudo"));
}

#[test]
fn no_btf_leaves_an_older_recording_alone() {
    let Some(_machine) = shared() else { return };
    let target = Target::native(&["peak"]);
    let older = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&older, "precious").unwrap();
    let output = after_mounting(
        "mount -t tmpfs none /sys/kernel/btf",
        &["--pid", &target.pid(), "-o", older.path().to_str().unwrap()],
    );
    assert_fails(&output, 1, "CONFIG_DEBUG_INFO_BTF");
    assert_eq!(std::fs::read_to_string(older).unwrap(), "precious");
}

#[test]
fn an_unwritable_output_or_a_missing_command() {
    let Some(_machine) = shared() else { return };
    let target = Target::native(&["peak"]);
    assert_fails(&memsampler(&["--pid", &target.pid(), "-o", "/no/such/folder/x.msrec"]), 1, "create its folder");
    assert_fails(&memsampler(&["--pid", &target.pid(), "-o", "/"]), 1, "another path");
    assert_fails(&memsampler(&["--", "no-such-program"]), 1, "PATH");
}

#[test]
fn a_full_disk_ends_the_recording_and_the_report_still_comes() {
    let Some(_machine) = shared() else { return };
    let target = Target::native(&["peak"]);
    let full = "mount -t tmpfs -o size=4k none /mnt && head -c 4096 /dev/zero > /mnt/filler";
    let output = after_mounting(full, &["--pid", &target.pid(), "-o", "/mnt/x.msrec"]);
    assert!(String::from_utf8_lossy(&output.stderr).contains("free some space") && output.status.code() == Some(1));
    assert!(String::from_utf8_lossy(&output.stdout).starts_with("workloads (pid"));
}

#[test]
fn a_full_disk_ends_a_trace_with_an_error() {
    let Some(_machine) = shared() else { return };
    let mut target = Target::native(&["peak"]);
    let arguments = ["-c", "exec \"$@\" > /dev/full", "sh", MEMSAMPLER, "trace", "--pid", &target.pid()];
    let tracer = Sampler::start(Command::new("sh").args(arguments));
    target.request();
    let run = tracer.wait();
    assert!(run.status.code() == Some(1) && run.stderr.contains("error: cannot write the trace"), "{}", run.stderr);
}

#[test]
fn only_the_reader_of_stdout_may_leave_early() {
    let recording = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/recordings/version-1.msrec");
    for (path, status) in [("/dev/stdout", 0), ("/dev/stderr", 1)] {
        let unread = || std::io::pipe().unwrap().1;
        let mut command = Command::new(MEMSAMPLER);
        command.args(["report", recording, "-f", "html", "-o", path]).stdout(unread()).stderr(unread());
        assert_eq!(command.status().unwrap().code(), Some(status), "{path}");
    }
}

#[test]
fn doctor_tries_the_host_and_the_target() {
    let Some(_machine) = shared() else { return };
    for version in runtimes() {
        let verdict = |target: Target| {
            let output = memsampler(&["doctor", "--pid", &target.pid()]);
            assert!(output.status.success());
            String::from_utf8(output.stdout)
                .unwrap()
                .lines()
                .find(|line| line.contains(" runtime "))
                .unwrap()
                .to_owned()
        };
        let healthy = verdict(Target::dotnet(version, "Leaks.LargeMapping"));
        assert!(healthy.starts_with("ok") && healthy.contains(&format!(".NET {version}")), "{healthy}");
        let mute =
            verdict(Target::start(dotnet_command(version, "Leaks.LargeMapping").env("DOTNET_EnableDiagnostics", "0")));
        assert!(mute.starts_with("warn") && mute.contains("DOTNET_EnableDiagnostics"), "{mute}");
    }
}

#[test]
fn a_misplaced_url_keeps_its_secrets() {
    for url in ["https://me:secret@example.invalid/x", "https://example.invalid/?token=secret"] {
        for arguments in [&["report", url][..], &["report", "x.msrec", "--debuginfod", url]] {
            let message = String::from_utf8(memsampler(arguments).stderr).unwrap();
            assert!(message.contains("https://example.invalid") && !message.contains("secret"), "{message}");
        }
    }
}
