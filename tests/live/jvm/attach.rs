//! Names through the attach mechanism, and stacks where the JVM's frames cannot be read.
//!
//! A thread dump would be an unexpected line from the target, which fails its next request.

use super::*;

fn attach(target: &Target, disabled: &str) -> Sampler {
    let mut command = Command::new(MEMSAMPLER);
    Sampler::record(command.env("MEMSAMPLER_DISABLE", disabled), &[&["--pid", &target.pid()], EXACT].concat())
}

fn own_pid(target: &Target) -> u32 {
    target.process.status().unwrap().own_pid
}

/// What we may have made in the JVM's `/tmp`.
fn leftovers(target: &Target) -> Vec<String> {
    let pid = own_pid(target);
    let names = fs::read_dir(target.process.proc_path("root/tmp")).unwrap().map(|entry| entry.unwrap().file_name());
    let is_ours = |name: &String| {
        [format!(".attach_pid{pid}"), format!("perf-{pid}.map")].contains(name)
            || name.starts_with(&format!(".memsampler-{pid}-"))
    };
    names.map(|name| name.to_string_lossy().into_owned()).filter(is_ours).collect()
}

/// Records one request, and checks that the JVM is none the worse.
#[track_caller]
fn record(target: &mut Target, disabled: &str, has_settled: impl Fn(&Target) -> bool) -> Run {
    let before = leftovers(target);
    let sampler = attach(target, disabled);
    target.request();
    wait_until("the JVM has been asked", || has_settled(target));
    let run = sampler.stop();
    assert_eq!(leftovers(target), before, "{}", run.stderr);
    target.request();
    run
}

/// The program's methods are compiled at their first call, so a perf map has them.
const AT_ONCE: [&str; 4] =
    ["-Xcomp", "-XX:TieredStopAtLevel=1", "-XX:CompileCommand=quiet", "-XX:CompileCommand=compileonly,shop.*::*"];

/// As another user, with a `/tmp`, pids and users of its own.
fn contained(version: u32, flags: &[&str], scenario: &str) -> Target {
    let script = r#"set -e
        mount -t tmpfs none /mnt; mkdir /mnt/jdk /mnt/classes
        mount --rbind "$1" /mnt/jdk; cp -r "$2"/shop "$3" /mnt/classes; chmod -R a+rX /mnt/classes
        mount -t tmpfs none /tmp; cd /; shift 3
        exec setpriv --reuid 65534 --regid 65534 --clear-groups unshare -Urpf --kill-child "$@""#;
    let home = jdk(version).unwrap().canonicalize().unwrap();
    let mut command = Command::new("unshare");
    command
        .args(["-m", "sh", "-c", script, "sh"])
        .arg(home)
        .arg(classes("java/Shop.java").unwrap())
        .arg(images_library());
    command.args(["/mnt/jdk/bin/java", "-cp", "/mnt/classes"]).args(flags);
    Target::start(command.args(["shop.Shop", "/mnt/classes/libimages.so", scenario])).inner()
}

#[test]
fn a_perf_map_names_compiled_methods_in_a_container() {
    on_each_jdk(|version| {
        let mut target = contained(version, &[&AT_ONCE[..], &["-XX:-Inline", NO_JNI_WARNING]].concat(), "known");
        assert_eq!(own_pid(&target), 1);
        let live = record(&mut target, "jvm-names", has_listener).folded("malloc-live");
        let stack = live.through(&[&["shop.Orders.known.{lambda}()", PLACE][..], &IN_JNI].concat());
        assert_eq!(stack.total(), 100 * 7000, "{live:?}");
        stack.assert_whole_and_named(100);
        assert_eq!(direct_buffers(live.through(&[PLACE, CHECKOUT])), 100 * 10_000);
    });
}

#[test]
fn a_stale_entry_gives_no_name() {
    on_jdks(&[17], |version| {
        assert_plugins_have_their_own_names(|| {
            let mut target = Target::start(&mut shop(version, &AT_ONCE, "reload"));
            let sampler = attach(&target, "jvm-names");
            target.request();
            sampler.stop()
        });
    });
}

#[test]
fn a_map_that_is_lying_about_is_neither_believed_nor_overwritten() {
    on_jdks(&[17], |version| {
        let mut target = contained(version, &AT_ONCE, "known");
        let mappings = target.process.maps().unwrap();
        let code = mappings.iter().filter(|mapping| mapping.executable && mapping.name.is_empty());
        let stale: String =
            code.map(|code| format!("{:#x} {:#x} void old.Old.gone()\n", code.start, code.size())).collect();
        let path = target.process.proc_path("root/tmp/perf-1.map");
        fs::write(&path, &stale).unwrap();
        let mut sampler = attach(&target, "jvm-names");
        target.request();
        sampler.wait_for_lines("the cause", 1, |line| line.contains("/tmp/perf-1.map exists already"));
        assert!(!sampler.stop().report(&["--metric", "malloc-live", "--format", "folded"]).contains("old.Old"));
        assert_eq!(fs::read_to_string(path).unwrap(), stale);
    });
}

#[test]
fn a_jvm_that_stops_answering_holds_nothing_up_and_prints_nothing() {
    on_jdks(&[25], |version| {
        let mut target = contained(version, &[&AT_ONCE[..], &[NO_JNI_WARNING]].concat(), "known");
        let sampler = attach(&target, "jvm-names");
        target.request();
        // This falls before, amid or after the first dump, and each must be harmless.
        target.process.signal(rustix::process::Signal::STOP).unwrap();
        let run = sampler.stop();
        assert_eq!(run.folded("malloc-live").through(&IN_JNI[1..]).total(), 100 * 7000 + (2001..=2005).sum::<i64>());
        assert!(leftovers(&target).iter().all(|name| run.stderr.contains(name)), "{}", run.stderr);
        target.process.signal(rustix::process::Signal::CONT).unwrap();
        target.request();
    });
}

#[test]
fn without_the_frames_layout_it_says_which_flag_is_needed() {
    on_each_jdk(|version| {
        let has_pointers = version == 25;
        let flag = if has_pointers { "-XX:+PreserveFramePointer" } else { "-XX:-PreserveFramePointer" };
        let mut target = Target::start(&mut shop(version, &[&AT_ONCE[..], &[flag]].concat(), "known"));
        let run = record(&mut target, "jvm-frames", |_| true);
        assert_eq!(run.stderr.contains("start it with -XX:+PreserveFramePointer"), !has_pointers, "{}", run.stderr);
        let leak = run.folded("malloc-live").through(&[&[PLACE][..], &IN_JNI].concat());
        assert_eq!(leak.total(), 100 * 7000);
        let expected = if has_pointers { [0, 100 * 7000] } else { [100 * 7000, 0] };
        assert_eq!([leak.sum("[truncated]"), leak.sum("shop.Shop.serve(Callable)")], expected, "{leak:?}");
    });
}

#[test]
fn a_jvm_that_would_not_understand_gets_no_signal() {
    on_each_jdk(|version| {
        let (flags, cause): (&[&str], _) = match version {
            // SIGQUIT would kill it, and the socket that it opens by itself is gone.
            17 => (&["-Xrs"], "attach socket has been deleted"),
            _ => (&["-XX:+DisableAttachMechanism"], "without -XX:+DisableAttachMechanism"),
        };
        let mut target = Target::start(&mut shop(version, &[&AT_ONCE, flags].concat(), "known"));
        if version == 17 {
            wait_until("it has a socket", || fs::remove_file(format!("/tmp/.java_pid{}", target.pid())).is_ok());
        }
        let mut sampler = attach(&target, "jvm-names");
        target.request();
        sampler.wait_for_lines(cause, 1, |line| line.contains(cause));
        assert_eq!(sampler.stop().folded("malloc-live").sum(PLACE), 0);
        assert_eq!(leftovers(&target), [""; 0]);
        target.request();
        assert!(target.finish().success());
    });
}
