//! The flight recorder.

use std::os::unix::fs::MetadataExt;
use std::os::unix::process::ExitStatusExt;

use super::*;

const RELEASED_NAME: &str = "20261231T011153.637Z-sleep-22639.msrec";

#[test]
fn rotates_under_its_cap_and_a_quiet_process_takes_one_file() {
    let Some(_machine) = shared() else { return };
    let group = roomy_group();
    let root = tempfile::tempdir().unwrap();
    let folder = root.path();
    let cap = 32 << 10;
    // The first release's agent wrote this window, under this name.
    let earlier = folder.join(RELEASED_NAME);
    let copies = ["-2.msrec", "-ticket-4711.msrec"].map(|ending| folder.join(RELEASED_NAME.replace(".msrec", ending)));
    let released = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/recordings").join(RELEASED_NAME);
    for path in copies.iter().chain([&earlier]) {
        std::fs::copy(&released, path).unwrap();
        // The oldest files go first.
        std::fs::File::open(path).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    }
    let mut busy = native_in(&group, &["peak"]);
    let quiet = native_in(&group, &["peak"]);
    let mut agent = start_agent(&group, &[EXACT, &["--output-dir", text(folder), "--output-size", "32KiB"]].concat());
    [&busy, &quiet].into_iter().for_each(|target| wait_for_following(&mut agent, target));
    let mut first = None;
    wait_until("the busy process's first file has gone", || {
        busy.request();
        std::thread::sleep(std::time::Duration::from_millis(200));
        first = first.take().or_else(|| files_of(folder, &busy).into_iter().next());
        first.as_ref().is_some_and(|first| !first.exists())
    });
    agent.stop();
    assert!(!earlier.exists());
    copies.iter().for_each(|copy| std::fs::remove_file(copy).expect("the user's copy is still there"));
    let files: Vec<_> = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().metadata().unwrap()).collect();
    assert!(files.iter().map(|file| file.len()).sum::<u64>() <= cap);
    assert!(files.iter().all(|file| file.mode() & 0o777 == 0o600));
    assert_eq!(files_of(folder, &quiet).len(), 1);
}

#[test]
fn a_full_disk_is_reported_and_survived() {
    let Some(_machine) = shared() else { return };
    let group = roomy_group();
    let folder = tempfile::tempdir().unwrap();
    let mut target = native_in(&group, &["peak"]);
    let fill = "mount -t tmpfs -o size=256k none \"$0\" && head -c 256k /dev/zero > \"$0\"/filler && exec \"$@\"";
    let mut command = Command::new("unshare");
    command.args(["--mount", "sh", "-c", fill, text(folder.path()), MEMSAMPLER]);
    let mut agent =
        Sampler::start(on_group(&mut command, &group, &[EXACT, &["--output-dir", text(folder.path())]].concat()));
    wait_for_following(&mut agent, &target);
    target.request();
    agent.wait_for_lines("a full disk", 1, |line| line.contains("No space left") && line.contains("free some space"));

    let disk = PathBuf::from(format!("/proc/{}/root{}", agent.process.pid(), text(folder.path())));
    std::fs::remove_file(disk.join("filler")).unwrap();
    target.request();
    agent.wait_for_message("writing to");
    let live = |path: &Path| Folded::of(path, &["--metric", "malloc-live"]).sum("holds_after_peak");
    wait_until("both requests are in a file", || {
        files_of(&disk, &target).pop().is_some_and(|path| live(&path) == 200 * AFTER_PEAK)
    });
    assert_eq!(agent.stop().stderr.matches("No space left").count(), 1);
}

#[test]
fn an_oom_kill_leaves_a_recording_that_names_the_leak() {
    on_each_runtime(|version| {
        let group = TestCgroup::with_limit(200 * MIB);
        let folder = tempfile::tempdir().unwrap();
        let mut target = Target::start(&mut group.wrap(&dotnet_command(version, "Oom.Run")));
        let mut agent = start_agent(&group, &["--output-dir", text(folder.path())]);
        wait_for_following(&mut agent, &target);
        // The kill's recording must reach back past windows that are already cut.
        wait_until("two windows are written", || {
            let count = files_of(folder.path(), &target).len();
            (0..4).for_each(|_| drop(target.request()));
            wait_until("a window is written", || files_of(folder.path(), &target).len() > count);
            count >= 1
        });
        target.send("flood");
        assert_eq!(target.finish().signal(), Some(libc::SIGKILL));
        wait_for_news(&mut agent, &target, "the OOM killer took Shop");
        let line = agent.wait_for_lines("the recording's path", 1, |line| line.starts_with("kept "));
        let path = Path::new(line.split_once("memsampler report ").unwrap().1);
        agent.stop();

        let method = "Shop.Oom.RenderThumbnail()";
        let [live, total] =
            ["malloc-live", "malloc-total"].map(|metric| Folded::of(path, &["--metric", metric]).sum(method));
        assert!(live > 100 * MIB, "{}", report(path, &["--metric", "malloc-live"]));
        assert_near(total, live, 1, "what it allocated, over what it left");
        let report = report(path, &[]);
        assert!(report.contains("OOM") && report.contains(method), "{report}");
    });
}
