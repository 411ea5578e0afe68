//! Services of several processes: trees, cgroups, units and containers.

use std::io::Write;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use memsampler_process::Process;
use serde_json::{Value, json};

use crate::errors::assert_fails;
use crate::support::*;
use crate::top::pane::Pane;

static PROGRAM: LazyLock<PathBuf> = LazyLock::new(|| compile("service", "service", &[]));

fn command(roles: &[&str]) -> Command {
    let mut command = Command::new(&*PROGRAM);
    command.args(roles);
    command
}

fn sorted(pids: impl IntoIterator<Item = i64>) -> Vec<i64> {
    let mut pids = Vec::from_iter(pids);
    pids.sort_unstable();
    pids
}

fn pids_in(report: &Value) -> Vec<i64> {
    sorted(report["processes"].as_array().unwrap().iter().map(|row| row["pid"].as_i64().unwrap()))
}

fn pids_of(targets: &[&Target]) -> Vec<i64> {
    sorted(targets.iter().flat_map(|target| [vec![target.process.pid().into()], target.greeting.clone()].concat()))
}

fn row(report: &Value, pid: i64) -> &Value {
    report["processes"].as_array().unwrap().iter().find(|row| row["pid"] == pid).unwrap()
}

#[track_caller]
fn json_of(arguments: &[&str]) -> Value {
    let output = memsampler(&[arguments, &["--format", "json"]].concat());
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

/// Waits until the file that is being recorded holds a leak of this process.
fn wait_for_leak_in(sampler: &Sampler, pid: i64) {
    let path = sampler.path();
    wait_until("the worker is followed", || {
        let output = memsampler(&["report", path.to_str().unwrap(), "--pid", &pid.to_string(), "-f", "folded"]);
        std::thread::sleep(std::time::Duration::from_millis(200));
        String::from_utf8_lossy(&output.stdout).contains("sign_cookie")
    });
}

#[test]
fn one_leak_in_three_workers_is_one_finding_in_every_format() {
    let Some(_machine) = shared() else { return };
    let target = Target::start(&mut command(&["idle", "leak", "leak", "leak"]));
    let run = Sampler::attach(&target, &[EXACT, &["--duration", "10", "--fail-on-leak", "1MB"]].concat()).wait();
    assert_eq!(run.status.code(), Some(3), "{}", run.stderr);
    assert_eq!(run.stdout, run.report(&[]));
    assert!(run.stdout.contains("and 4 more processes") && !run.stdout.contains("not followed"), "{}", run.stdout);

    let report = run.json();
    assert_eq!((&report["verdict"], &report["process"]["pid"]), (&json!("problem"), &json!(target.process.pid())));
    assert_eq!(pids_in(&report), pids_of(&[&target]));
    let [finding] = &report["findings"].as_array().unwrap()[..] else { panic!("{}", run.stdout) };
    assert_eq!((&finding["kind"], &finding["culprit"]), (&json!("native-leak"), &json!("sign_cookie")));
    let leaking = sorted(target.greeting[1..].to_vec());
    assert_eq!(sorted(finding["pids"].as_array().unwrap().iter().filter_map(Value::as_i64)), leaking);
    assert_eq!(row(&report, target.greeting[0])["verdict"], "healthy");

    let alone = |pid: &i64| run.folded_with(&["--pid", &pid.to_string()]).sum("sign_cookie");
    assert_eq!(run.folded("malloc-live").sum("sign_cookie"), leaking.iter().map(alone).sum::<i64>());
    assert_eq!(run.folded_with(&["--group-by", "pid"]).sum(&format!("[pid={}]", leaking[0])), alone(&leaking[0]));
    let path = run.path();
    crate::html::in_browser("service", &[&path]);
    for format in ["svg", "speedscope", "pprof", "jfr"] {
        let output = memsampler(&["report", path.to_str().unwrap(), "--format", format]);
        assert!(output.status.success() && output.stdout.len() > 200, "{format}: {output:?}");
    }
    let judge =
        |pid: i64| memsampler(&["report", path.to_str().unwrap(), "--fail-on-leak", "1MB", "-p", &pid.to_string()]);
    assert_eq!([target.greeting[0], leaking[0]].map(|pid| judge(pid).status.code()), [Some(0), Some(3)]);

    let healthy = Target::start(&mut command(&["idle", "idle"]));
    let before = Sampler::attach(&healthy, &[EXACT, &["--duration", "0.5", "--fail-on-leak", "1MB"]].concat()).wait();
    assert!(before.status.success() && before.stderr.contains("all 3 processes passed"), "{}", before.stderr);
    let diff = memsampler(&["diff", before.path().to_str().unwrap(), path.to_str().unwrap(), "--fail-on-leak", "1MB"]);
    assert!(diff.status.code() == Some(3) && String::from_utf8_lossy(&diff.stdout).contains("sign_cookie"), "{diff:?}");
}

#[test]
fn one_leaking_worker_is_found_among_many_with_the_default_options() {
    let Some(_machine) = shared() else { return };
    let target = Target::start(&mut command(&[&["idle"; 15][..], &["leak"]].concat()));
    let run = Sampler::attach(&target, &["--duration", "12"]).wait();
    let report = run.json();
    assert_eq!(pids_in(&report), pids_of(&[&target]));
    let [finding] = &report["findings"].as_array().unwrap()[..] else { panic!("{}", run.stdout) };
    assert_eq!((&finding["culprit"], &finding["pids"]), (&json!("sign_cookie"), &json!([target.greeting[15]])));
}

#[test]
fn shared_pages_count_once_and_unsharing_them_is_no_leak() {
    let Some(_machine) = shared() else { return };
    let mut target = Target::start(&mut command(&["idle"; 5]));
    let report = json_of(&["explain", "--pid", &target.pid()]);
    assert_near(report["total"]["resident"].as_i64().unwrap(), 65 * MIB, 5, "six processes");
    let ledger = &row(&report, target.greeting[0])["ledger"];
    assert_near(ledger["copy_on_write"].as_i64().unwrap(), 64 * MIB, 2, "what a worker shares");
    assert!(ledger["private"].as_i64().unwrap() < MIB, "{ledger}");

    target.send("fork unshare");
    let pid = target.expect("done")[0];
    let worker = Process::open(pid as u32).unwrap();
    let private = || memsampler_process::keyed_number(&worker.read_proc("smaps_rollup").unwrap(), "Private_Dirty");
    // It waits for the attach, which can take seconds on a busy machine.
    freeze(&worker);
    // Its age is known to a clock tick only, and it must count as born before the attach.
    std::thread::sleep(std::time::Duration::from_millis(500));
    let early = private().unwrap() as i64;
    let sampler = Sampler::attach(&target, &[]);
    let start = std::time::Instant::now();
    worker.signal(rustix::process::Signal::CONT).unwrap();
    wait_until("it has copied all", || private().unwrap() as i64 >= 32 * MIB && start.elapsed().as_secs() >= 10);
    let report = sampler.stop().json();
    assert_eq!((&report["verdict"], &report["findings"]), (&json!("healthy"), &json!([])), "{}", report["headline"]);
    assert!(report["headline"].as_str().unwrap().contains(&format!("(copy-on-write), the most in pid {pid}")));
    assert_near(row(&report, pid)["unshared"].as_i64().unwrap(), 32 * MIB - early, 5, "what it has copied");
    assert_near(report["total"]["resident_change"].as_i64().unwrap(), 32 * MIB - early, 10, "the total's growth");
}

#[test]
fn later_workers_are_followed_through_fork_exec_and_the_exit_of_their_parent() {
    let Some(_machine) = shared() else { return };
    let mut target = Target::start(&mut command(&[]));
    let sampler = Sampler::attach(&target, EXACT);
    let workers = ["fork leak", "exec leak", "orphan leak"].map(|line| {
        target.send(line);
        target.expect("done")[0]
    });
    workers.iter().for_each(|&pid| wait_for_leak_in(&sampler, pid));
    Process::open(workers[0] as u32).unwrap().signal(rustix::process::Signal::KILL).unwrap();
    let report = sampler.stop().json();
    assert!(workers.iter().all(|pid| pids_in(&report).contains(pid)), "{:?}", pids_in(&report));
    assert_eq!(row(&report, workers[1])["parent"], target.process.pid());
}

#[test]
fn top_has_a_row_for_each_process_and_names_the_one_that_leaks() {
    let Some(_machine) = shared() else { return };
    let target = Target::start(&mut command(&["idle", "leak"]));
    let [idle, leaking] = [0, 1].map(|worker| target.greeting[worker].to_string());
    let pane = Pane::top(&target, "--malloc probe");
    pane.wait_for(&["and 2 more", "1. native-leak", &format!("in service (pid {leaking})"), "processes", &leaking]);
    pane.press(&["a"]);
    pane.wait_for(&["processes", &leaking, "native-leak", &idle, "Esc back"]);
    pane.press(&["q"]);
    assert_eq!(pane.status_when_restored(), 0);
    assert!(pane.scrollback().contains("and 2 more processes"));
}

#[test]
fn a_worker_that_the_oom_killer_takes_is_named_and_the_recording_goes_on() {
    let Some(_machine) = shared() else { return };
    let group = TestCgroup::with_limit(1024 * MIB);
    let target = Target::start(&mut group.wrap(&command(&["leak"])));
    let worker = target.greeting[0];
    std::fs::write(format!("/proc/{worker}/oom_score_adj"), "1000").unwrap();
    let mut sampler = Sampler::attach(&target, &[]);
    group.leave(2 * MIB);
    sampler.wait_for_message(&format!("warning: the OOM killer killed process {worker}"));
    let run = sampler.stop();
    assert!(run.stdout.starts_with(&format!("OOM-killed: the kernel killed service (pid {worker})")), "{}", run.stdout);
    let report = run.json();
    assert_eq!((&report["process"]["exited"], &row(&report, worker)["oom_killed"]), (&json!(false), &json!(true)));
    assert!(["problem", "unexplained"].contains(&report["verdict"].as_str().unwrap()), "{}", run.stdout);
}

#[test]
fn brief_children_are_counted_and_left_alone() {
    let Some(_machine) = shared() else { return };
    let mut target = Target::start(&mut command(&[]));
    let sampler = Sampler::attach(&target, &[]);
    target.send("jobs");
    assert_eq!(target.expect("done"), [300]);
    let report = sampler.stop().json();
    // On a stalled machine a job can last long enough to be followed, which makes memsampler wait longer for the next.
    let followed = pids_in(&report).len() as i64 - 1;
    assert!(followed <= 6 && followed + report["quality"]["forks"].as_i64().unwrap() == 300, "{}", report["quality"]);
}

#[test]
fn a_commands_workers_are_followed_unless_that_is_declined() {
    let Some(_machine) = shared() else { return };
    let mut sampler = Sampler::record(&mut Command::new(MEMSAMPLER), &["--", PROGRAM.to_str().unwrap(), "leak"]);
    sampler.child.stdin.as_mut().unwrap().write_all(b"count\n").unwrap();
    wait_until("the leak is recorded", || {
        std::thread::sleep(std::time::Duration::from_millis(200));
        let output = memsampler(&["report", sampler.path().to_str().unwrap(), "-f", "folded"]);
        String::from_utf8_lossy(&output.stdout).contains("sign_cookie")
    });
    let run = sampler.wait();
    assert!(run.status.success() && run.stdout.contains("and 1 more process"), "{}", run.stdout);

    let target = Target::start(&mut command(&["leak"]));
    for start in [&["explain"][..], &["--duration", "0.5"]] {
        let report = json_of(&[start, &["--no-children", "--pid", &target.pid()]].concat());
        assert_eq!(pids_in(&report), [i64::from(target.process.pid())]);
    }
}

#[test]
fn a_cgroup_a_unit_and_a_container_stand_for_all_their_processes() {
    let Some(_machine) = shared() else { return };
    let outer = TestCgroup::with_limit(1024 * MIB);
    let unit_name = format!("shop-{}", std::process::id());
    let unit = outer.child(&format!("{unit_name}.service"));
    let id = format!("c0ffee{:058x}", u128::from(std::process::id()) << 96);
    let container = unit.child(&format!("docker-{id}.scope"));
    let outside = Target::start(&mut unit.wrap(&command(&[])));
    let mut first = Target::start(&mut container.wrap(&command(&["idle"])));
    let second = Target::start(&mut container.wrap(&command(&[])));

    let found = |option, name: &str| pids_in(&json_of(&["explain", "--quick", option, name]));
    assert_eq!(found("--pid", &id[..48]), pids_of(&[&first, &second]));
    assert_eq!(found("--pid", &unit_name), pids_of(&[&outside, &first, &second]));
    assert_eq!(found("--cgroup", outer.path().to_str().unwrap()), pids_of(&[&outside, &first, &second]));

    // The recording outlives the process that it began with, as when a unit is restarted.
    let sampler = Sampler::record(&mut Command::new(MEMSAMPLER), &["--cgroup", container.path().to_str().unwrap()]);
    first.finish();
    let restarted = Target::start(&mut container.wrap(&command(&["leak"])));
    wait_for_leak_in(&sampler, restarted.greeting[0]);
    let expected = pids_of(&[&first, &second, &restarted]);
    drop((second, restarted));
    let run = sampler.wait();
    assert_eq!((run.status.code(), pids_in(&run.json())), (Some(0), expected));

    assert_fails(&memsampler(&["explain", "--cgroup", container.path().to_str().unwrap()]), 1, "has no process");
    assert_fails(&memsampler(&["--cgroup", "/no/such/group"]), 1, "there is no cgroup");
    assert_fails(&memsampler(&["--cgroup", "/no/such/group", "--", "true"]), 2, "either --cgroup or");
}

#[test]
fn a_name_stands_for_one_tree_and_lists_several() {
    let Some(_machine) = shared() else { return };
    let name = format!("tree{}", std::process::id());
    let program = compile("service", &name, &[]);
    let first = Target::start(Command::new(&program).args(["idle", "idle"]));
    assert_eq!(pids_in(&json_of(&["explain", "--quick", "--pid", &name])), pids_of(&[&first]));
    assert_fails(&memsampler(&["heap", "--pid", &name]), 1, &format!("MiB, parent {} {name})", first.pid()));

    let second = Target::start(&mut Command::new(&program));
    std::fs::remove_file(program).unwrap();
    let output = memsampler(&["explain", "--pid", &name]);
    assert_fails(&output, 1, &format!("matches 4 processes: {} (", first.pid()));
    assert_fails(&output, 1, &format!("MiB with 2 below it, parent {} ", std::process::id()));
    assert_fails(&output, 1, &format!("), {} (6", second.pid()));
}
