//! What is in `packaging/`, and the least capabilities that it grants.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use crate::agent::wait_for_following;
use crate::errors::assert_fails;
use crate::support::*;

const UNIT: &str = include_str!("../../packaging/memsampler-agent.service");
const DAEMON_SET: &str = include_str!("../../packaging/daemonset.yaml");
const SETTINGS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/packaging/agent.toml");
const MANUAL: &str = include_str!("../../docs/guide/install.md");

/// Those that every kernel asks for, without `CAP_`.
fn capabilities() -> Vec<&'static str> {
    let line = UNIT.lines().find_map(|line| line.strip_prefix("CapabilityBoundingSet=")).unwrap();
    line.split(' ').map(|name| name.strip_prefix("CAP_").unwrap()).collect()
}

/// Whether this host is one of those on which `no-sys-admin.conf` must not be used.
fn needs_sys_admin() -> bool {
    let paranoia = std::fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap();
    paranoia.trim().parse::<i32>().unwrap() > 2 || memsampler_capture::kernel_version() < [6, 13]
}

/// memsampler with the unit's capabilities, except for one.
fn confined(except: &str) -> Command {
    let granted = capabilities().into_iter().chain(needs_sys_admin().then_some("SYS_ADMIN"));
    let granted: String = granted.filter(|name| *name != except).map(|name| format!(",+{name}")).collect();
    let mut command = Command::new("setpriv");
    command.args(["--no-new-privs", "--inh-caps=-all", &format!("--bounding-set=-all{granted}"), MEMSAMPLER]);
    command
}

/// It may still read everything, since the runtimes lie in root's home.
fn as_another_user(command: &Command) -> Command {
    let mut wrapped = Command::new("setpriv");
    wrapped.args(["--reuid=12345", "--regid=12345", "--clear-groups", "--securebits=+no_setuid_fixup"]);
    wrapped.args(["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]);
    wrapped.arg(command.get_program()).args(command.get_args());
    wrapped
}

/// Another user's program whose file is gone, as after a deployment.
fn replaced_program(workload: &str) -> Target {
    let folder = tempfile::tempdir().unwrap();
    std::fs::set_permissions(folder.path(), std::fs::Permissions::from_mode(0o755)).unwrap();
    let program = folder.path().join("replaced");
    // A file that this process wrote itself could be busy, in a child that another test has just forked.
    assert!(Command::new("cp").arg(Target::program()).arg(&program).status().unwrap().success());
    Target::start(&mut as_another_user(Command::new(program).arg(workload)))
}

fn record(except: &str, target: &mut Target, malloc: &str) -> Run {
    let options = ["--pid", &target.pid(), "--malloc", malloc, "--sample-interval", "0", "--cpu"];
    let sampler = Sampler::record(&mut confined(except), &options);
    target.request();
    sampler.stop()
}

#[test]
fn the_manual_names_the_capabilities_of_the_unit() {
    assert!(UNIT.contains("\nCapabilityBoundingSet=CAP_SYS_ADMIN\n"));
    assert!(MANUAL.contains(&format!("--cap-add={{{},SYS_ADMIN}}", capabilities().join(","))));
    let rows = MANUAL.lines().filter_map(|line| line.strip_prefix("| `CAP_")?.split('`').next());
    assert_eq!(rows.collect::<Vec<_>>(), capabilities());
}

#[test]
fn those_capabilities_suffice_to_record_another_user() {
    let Some(_machine) = alone() else { return };
    for malloc in ["probe", "shim"] {
        let run = Run::lossless(|| record("", &mut replaced_program("family"), malloc));
        assert_eq!(run.folded("malloc-live").sum("by_calloc"), 100 * 1002, "{malloc}");
    }
    if let Some(version) = runtimes().next() {
        let target = || Target::start(&mut as_another_user(&dotnet_command(version, "Leaks.Known")));
        crate::dotnet::assert_known_leaks(&Run::lossless(|| record("", &mut target(), "probe")));
    }
}

#[test]
fn they_suffice_for_the_agent_with_the_packaged_settings() {
    let Some(_machine) = shared() else { return };
    let Some(version) = runtimes().next() else { return };
    let group = TestCgroup::with_limit(4096 * MIB);
    let folder = tempfile::tempdir().unwrap();
    let mut target = Target::start(&mut group.wrap(&as_another_user(&dotnet_command(version, "Leaks.Known"))));
    let mut command = confined("");
    command.args(["agent", "--config", SETTINGS, "--min-age", "0", "--cgroup"]).arg(group.path());
    let mut agent = Sampler::start(
        command.args(["--malloc", "probe", "--sample-interval", "8KiB", "--output-dir"]).arg(folder.path()),
    );
    wait_for_following(&mut agent, &target);
    target.request();
    let log = agent.stop().stderr;
    let files = std::fs::read_dir(folder.path()).unwrap().map(|entry| entry.unwrap().path());
    let last = files.filter(|path| path.extension().is_some_and(|end| end == "msrec")).max().expect(&log);
    let leak = Folded::of(&last, &[]).through(&["Shop.Leaks.PlaceOrders()", "Shop.Cart.Checkout(int, string)"]);
    assert_near(leak.total(), 100 * 10_000, 5, &log);
}

#[test]
fn the_settings_in_the_daemon_set_are_valid() {
    let block = DAEMON_SET.split_once("agent.toml: |\n").unwrap().1.split_once("---").unwrap().0;
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, block).unwrap();
    let output = memsampler(&["agent", "--config", file.path().to_str().unwrap(), "--label", "host=node", "--check"]);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[test]
fn none_of_them_can_be_left_out() {
    let Some(_machine) = shared() else { return };
    let mut target = replaced_program("peak");
    // CAP_SYS_ADMIN would stand in for the others.
    let is_distinct = |name: &&str| !needs_sys_admin() || matches!(*name, "SYS_PTRACE" | "DAC_OVERRIDE");
    for name in capabilities().into_iter().filter(is_distinct) {
        if name == "CHECKPOINT_RESTORE" {
            let live = record(name, &mut target, "probe").folded("malloc-live");
            assert!(live.total() >= 1_000_000 && live.sum("holds_after_peak") == 0, "{live:?}");
        } else {
            let output = confined(name).args(["--pid", &target.pid(), "--duration", "1"]).output().unwrap();
            assert_fails(&output, 1, if name == "DAC_OVERRIDE" { "Permission denied" } else { name });
        }
    }
}
