//! What memsampler writes is the invoking user's alone, wherever it is told to write.

use std::os::unix::fs::{MetadataExt, PermissionsExt, lchown};

use super::*;

const INVOKER: u32 = 12345;
const STRANGER: u32 = 23456;
const RECORDING: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/recordings/version-1.msrec");

fn under_sudo(arguments: &[&str]) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", "umask 0 && exec \"$@\"", "sh", MEMSAMPLER]).args(arguments);
    command.envs(["SUDO_UID", "SUDO_GID"].map(|name| (name, INVOKER.to_string())));
    command
}

fn owner_and_mode(path: &Path) -> (u32, u32) {
    path.metadata().map(|file| (file.uid(), file.mode() & 0o777)).unwrap()
}

#[test]
fn recordings_and_reports_are_private_to_whoever_called_sudo() {
    let Some(_machine) = shared() else { return };
    let folder = tempfile::tempdir().unwrap();
    let group = TestCgroup::with_limit(4096 * MIB);
    let target = Target::start(&mut group.wrap(&Command::new(&*crate::faults::VICTIM)));
    let [recording, report, windows] = ["a.msrec", "a.html", "new/windows"].map(|name| folder.path().join(name));
    let record = ["--pid", &target.pid(), "--malloc", "off", "--duration", "1ms", "-o", text(&recording)];
    for arguments in [&record[..], &["report", text(&recording), "-o", text(&report)]] {
        assert!(under_sudo(arguments).output().unwrap().status.success());
    }
    let agent =
        ["agent", "--min-age", "0", "--malloc", "off", "--cgroup", text(group.path()), "--output-dir", text(&windows)];
    // It takes connections and never answers, so the requests stay in the spool.
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let spool = folder.path().join("spool");
    let push = ["--otlp", &format!("http://{}", silent.local_addr().unwrap()), "--spool-dir", text(&spool)];
    let mut agent = Sampler::start(under_sudo(&agent).args(push));
    crate::agent::wait_for_following(&mut agent, &target);
    agent.stop();
    let first_in = |folder: &Path| std::fs::read_dir(folder).unwrap().next().unwrap().unwrap().path();
    let files = [recording, report, first_in(&windows), first_in(&first_in(&spool))];
    assert_eq!(files.map(|path| owner_and_mode(&path)), [(INVOKER, 0o600); 4]);
    assert_eq!([first_in(&spool), spool, windows].map(|path| owner_and_mode(&path)), [(INVOKER, 0o700); 3]);
}

#[test]
fn nothing_is_written_through_what_another_user_has_planted() {
    let Some(_machine) = shared() else { return };
    let open = tempfile::tempdir().unwrap();
    let closed = tempfile::tempdir().unwrap();
    let target = victim();
    std::fs::set_permissions(&open, PermissionsExt::from_mode(0o1777)).unwrap();
    let precious = closed.path().join("precious");
    let at = |name: &str| open.path().join(name);
    std::fs::write(&precious, "precious").unwrap();
    for (leads_to, name) in
        [(&precious, "link"), (&closed.path().join("new"), "dangling"), (&closed.path().into(), "folder")]
    {
        symlink(leads_to, at(name)).unwrap();
    }
    std::fs::write(at("theirs"), "").unwrap();
    fifo(&at("fifo"));
    for name in ["link", "dangling", "folder", "theirs", "fifo"] {
        lchown(at(name), Some(STRANGER), None).unwrap();
    }
    symlink(at("link"), at("ours")).unwrap();
    std::fs::hard_link(&precious, at("hard")).unwrap();

    let pid = target.pid();
    for name in ["link", "dangling", "folder/new", "theirs", "fifo", "ours", "hard"] {
        let cause = if name == "hard" { "is a hard link" } else { "belongs to another user" };
        for command in [&["report", RECORDING][..], &["--pid", &pid], &["heap", "--pid", &pid]] {
            assert_fails(&under_sudo(command).arg("-o").arg(at(name)).output().unwrap(), 1, cause);
        }
    }
    let group = TestCgroup::with_limit(4096 * MIB);
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    for flags in
        [&["--output-dir"][..], &["--otlp", &format!("http://{}", silent.local_addr().unwrap()), "--spool-dir"]]
    {
        let agent = under_sudo(&["agent", "--cgroup", text(group.path())]).args(flags).arg(at("folder/a/b")).output();
        assert_fails(&agent.unwrap(), 1, "belongs to another user");
    }
    assert_eq!((std::fs::read_dir(&closed).unwrap().count(), at("theirs").metadata().unwrap().len()), (1, 0));
    assert_eq!(std::fs::read_to_string(&precious).unwrap(), "precious");

    // A target may run as the user, so the user's link makes no new file. Root's is meant, and so is the kernel's.
    lchown(at("dangling"), Some(INVOKER), None).unwrap();
    assert_fails(
        &under_sudo(&["report", RECORDING, "-o", text(&at("dangling"))]).output().unwrap(),
        1,
        "link to nothing",
    );
    lchown(at("dangling"), Some(0), None).unwrap();
    assert!(under_sudo(&["report", RECORDING, "-o", text(&at("dangling"))]).status().unwrap().success());
    assert_eq!(owner_and_mode(&closed.path().join("new")), (INVOKER, 0o600));
    let piped = under_sudo(&["report", RECORDING, "-o", "/dev/stdout"]).output().unwrap();
    assert_eq!(piped.stdout, std::fs::read(closed.path().join("new")).unwrap());
}
