//! A hung file system holds up no other process.

use memsampler_process::Process;
use rustix::process::Signal;

use super::*;

/// The workload `peak`, run from a FUSE file system, and the server of that.
fn served_in(group: &TestCgroup, launcher: &Path, mount_point: &Path) -> (Target, Process) {
    let target =
        Target::start(&mut group.wrap(Command::new(launcher).arg(mount_point).arg(Target::program()).arg("peak")));
    let child = target.process.read_proc(&format!("task/{}/children", target.pid())).unwrap();
    let server = Process::open(child.trim().parse().unwrap()).unwrap();
    (target, server)
}

fn wait_for_leak(folder: &Path, target: &Target, requests: i64) {
    let live = |path: &Path| Folded::of(path, &["--metric", "malloc-live"]).sum("holds_after_peak");
    wait_until("a file has the leak", || {
        std::thread::sleep(std::time::Duration::from_millis(200));
        files_of(folder, target).pop().is_some_and(|path| live(&path) == requests * 100 * AFTER_PEAK)
    });
}

#[test]
fn a_file_system_that_hangs_before_or_after_an_attach_stalls_nobody_else() {
    let Some(_machine) = shared() else { return };
    let group = roomy_group();
    let [folder, mount_point] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let launcher = compile("served", "served", &[]);
    let (hung_before, first_server) = served_in(&group, &launcher, mount_point.path());
    let (mut hung_after, second_server) = served_in(&group, &launcher, mount_point.path());
    freeze(&first_server);
    let mut agent = start_agent(&group, &[EXACT, &["--output-dir", text(folder.path())]].concat());
    wait_for_following(&mut agent, &hung_after);
    agent.wait_for_lines("the warning", 1, |line| line.ends_with("does not answer; going on without it"));

    // Its frames are first unwound and named while its file system hangs.
    freeze(&second_server);
    hung_after.request();
    wait_for_leak(folder.path(), &hung_after, 1);
    let mut healthy = native_in(&group, &["peak"]);
    wait_for_following(&mut agent, &healthy);
    healthy.request();
    wait_for_leak(folder.path(), &healthy, 1);

    [first_server, second_server].iter().for_each(|server| server.signal(Signal::CONT).unwrap());
    agent.stop();
    drop(hung_before);
}
