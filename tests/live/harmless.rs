//! Whatever happens to memsampler, the target runs on and can exit.

mod budget;
mod limits;

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use rustix::process::Signal;

use crate::support::*;

/// Long enough for the names of new methods to fill a socket that nobody reads.
const FILLS_A_SOCKET: Duration = Duration::from_secs(2);

#[test]
fn no_probe_stays_after_memsampler_is_killed() {
    let Some(_machine) = alone() else { return };
    for version in runtimes() {
        let mut target = Target::dotnet(version, "Leaks.Compiling");
        let sampler = Sampler::attach(&target, EXACT);
        assert!(target.is_probed());
        sampler.process.signal(Signal::KILL).unwrap();
        let run = sampler.wait();
        wait_until("the probes are gone", || !target.is_probed());
        std::thread::sleep(FILLS_A_SOCKET);
        target.request();
        assert!(target.finish().success());
        assert!(run.report(&[]).contains("read only in part"));
    }
}

#[test]
fn ctrl_z_lets_go_of_the_target() {
    let Some(_machine) = alone() else { return };
    for version in runtimes() {
        let mut target = Target::dotnet(version, "Leaks.Compiling");
        let sampler =
            Sampler::record(Command::new(MEMSAMPLER).process_group(0), &["--pid", &target.pid(), "--malloc", "probe"]);
        let suspend = || {
            sampler.process.signal(Signal::TSTP).unwrap();
            wait_until("memsampler has stopped", || sampler.process.status().unwrap().stopped);
        };
        suspend();
        assert!(!target.is_probed());
        sampler.process.signal(Signal::CONT).unwrap();
        wait_until("the probes are back", || target.is_probed());
        suspend();
        std::thread::sleep(FILLS_A_SOCKET);
        assert!(target.finish().success());
        sampler.process.signal(Signal::CONT).unwrap();
        let run = sampler.wait();
        assert!(run.status.success() && run.stdout.contains("until it exited"), "{}", run.stdout);
    }
}

#[test]
fn a_pager_that_stops_reading_holds_nothing_up() {
    let Some(_machine) = alone() else { return };
    // It is slow, and the runtime's version has no part in it.
    for version in runtimes().take(1) {
        let mut target = Target::dotnet(version, "Leaks.Compiling");
        // Nothing reads its stdout before `wait`.
        let sampler =
            Sampler::start(Command::new(MEMSAMPLER).args(["trace", "--pid", &target.pid(), "--malloc", "probe"]));
        std::thread::sleep(2 * FILLS_A_SOCKET);
        target.request();
        assert!(target.finish().success());
        let run = sampler.wait();
        assert!(run.status.success() && run.stderr.contains("too fast to be printed"), "{}", run.stderr);
    }
}

#[test]
fn a_stopped_target_is_attached_to_and_stays_stopped() {
    let Some(_machine) = shared() else { return };
    for version in runtimes() {
        let mut target = Target::dotnet(version, "Leaks.LargeMapping");
        freeze(&target.process);
        let run = Sampler::attach(&target, &[]).stop();
        assert!(run.stderr.contains("kill -CONT") && target.process.status().unwrap().stopped, "{}", run.stderr);
        target.process.signal(Signal::CONT).unwrap();
        target.request();
    }
}

#[test]
fn a_stopped_memsampler_never_blocks_dotnet() {
    on_each_runtime(|version| {
        let mut target = Target::dotnet(version, "Leaks.Compiling");
        let sampler = Sampler::attach(&target, &["--malloc", "off", "--gc-alloc"]);
        let sessions = || eventpipe_sessions(&target);
        let while_attached = sessions();
        freeze(&sampler.process);
        wait_until("the runtime gives a stream up", || sessions() < while_attached);
        sampler.process.signal(Signal::CONT).unwrap();
        let mut sampler = sampler;
        sampler.wait_for_lines("a warning", 1, |line| line.contains("ended its event streams"));
        wait_until("the streams are back", || sessions() >= while_attached);

        freeze(&sampler.process);
        std::thread::sleep(FILLS_A_SOCKET / 4);
        assert!(target.finish().success());
        sampler.process.signal(Signal::CONT).unwrap();
        assert!(sampler.wait().status.success());
    });
}
