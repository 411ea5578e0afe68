//! `--snapshot-when` and `--dump-when`.

use std::process::Command;

use super::safety::{forced_by, full_collections};
use crate::support::*;

fn attach(target: &Target, options: &[&str]) -> Sampler {
    Sampler::attach(target, &[&["--malloc", "off", "--rundown", "off"], options].concat())
}

fn kept(run: &Run) -> i64 {
    run.folded("gc-live").sum("Shop.Heaps.Kept")
}

#[test]
fn one_snapshot_follows_the_first_collection_that_meets_the_conditions() {
    on_each_runtime(|version| {
        let mut target = Target::dotnet(version, "Heaps.Steps");
        let mut sampler =
            attach(&target, &["--snapshot-when", "gen=2,survived=60MiB,index=2", "--dump-when", "index=999"]);
        (0..3).for_each(|_| drop(target.request()));
        sampler.wait_for_message("snapshot taken");
        let after_snapshot = full_collections(&mut target);
        target.request();
        let later = full_collections(&mut target);
        let run = sampler.stop();
        assert_near(kept(&run), 60 * MIB, 1, "kept");
        assert_eq!(run.stderr.matches("snapshot taken").count(), 1, "{}", run.stderr);
        assert!(run.stderr.contains("index=999 was never met"), "{}", run.stderr);
        assert!(after_snapshot >= 3 + forced_by(version));
        assert_eq!(full_collections(&mut target), later);
    });
}

#[test]
fn rss_needs_no_collection_and_a_snapshots_collections_call_for_no_dump() {
    on_each_runtime(|version| {
        let mut target = Target::dotnet(version, "Heaps.Steps");
        let before = target.request()[0];
        let mut sampler = attach(&target, &["--snapshot-when", "rss=20MiB", "--dump-when", "gen=2"]);
        sampler.wait_for_message("snapshot taken");
        let run = sampler.stop();
        assert_near(kept(&run), 20 * MIB, 1, "kept");
        assert!(run.stderr.contains("gen=2 was never met"), "{}", run.stderr);
        assert_eq!(full_collections(&mut target), before + forced_by(version));
    });
}

#[test]
fn triggers_keep_to_the_cgroup_limit() {
    on_each_runtime(|version| {
        let group = TestCgroup::with_limit(200 * MIB);
        let mut target = Target::start(&mut group.wrap(&dotnet_command(version, "Heaps.Steps")));
        (0..4).for_each(|_| drop(target.request()));
        let before = full_collections(&mut target);
        let folder = tempfile::tempdir_in("/dev/shm").unwrap();
        let to = folder.path().to_str().unwrap();
        let mut sampler = attach(&target, &["--snapshot-when", "rss=1", "--dump-when", "rss=1", "--dump-to", to]);
        sampler.wait_for_message("warning: no snapshot");
        let run = sampler.stop();
        assert!(run.stderr.contains("warning: no dump") && run.stderr.contains("is left below"), "{}", run.stderr);
        assert_eq!((full_collections(&mut target), folder.path().read_dir().unwrap().count()), (before, 0));
    });
}

#[test]
fn the_runtime_writes_a_dump_in_its_own_file_system() {
    on_each_runtime(|version| {
        let folder = tempfile::tempdir().unwrap();
        let dotnet = dotnet_command(version, "Heaps.Steps");
        let mut command = Command::new("unshare");
        command.args(["--mount", "sh", "-c", "mount -t tmpfs none \"$0\" && exec \"$@\""]).arg(folder.path());
        let mut target = Target::start(command.arg(dotnet.get_program()).args(dotnet.get_args()));
        let inside = format!("{}/100%p.dmp", folder.path().display());
        // The next request may cause a full collection before it has kept anything.
        target.request();
        let mut sampler = attach(&target, &["--dump-when", "gen=2", "--dump-to", &inside]);
        target.request();
        let outside = format!("/proc/{}/root{inside}", target.pid());
        sampler.wait_for_message(&format!("dump written to {outside} "));
        sampler.stop();
        target.request();

        let dump = std::fs::read(&outside).unwrap();
        assert_eq!((&dump[..4], dump[16]), (&b"\x7fELF"[..], 4), "an ELF core file");
        let kept_pages = dump.chunks(4096).filter(|page| *page == [1; 4096]).count();
        assert!(kept_pages >= 20 * 250, "only {kept_pages} pages of the heap");

        let again = memsampler(&["--pid", &target.pid(), "--dump-when", "rss=1", "--dump-to", &inside]);
        assert!(again.status.code() == Some(1) && String::from_utf8_lossy(&again.stderr).contains("would overwrite"));
    });
}

#[test]
fn wrong_conditions_are_a_usage_error() {
    let output = memsampler(&["--pid", "0", "--snapshot-when", "gen=3"]);
    assert_eq!(output.status.code(), Some(2));
    assert!(String::from_utf8_lossy(&output.stderr).contains("write 0, 1 or 2"));
}
