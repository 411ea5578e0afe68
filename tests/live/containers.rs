//! Targets, and memsampler itself, in other namespaces.

use std::io::Write;
use std::process::Command;

use crate::support::*;

#[test]
fn a_target_with_its_own_mounts_pids_user_and_tmpdir() {
    let Some(_machine) = alone() else { return };
    for version in runtimes() {
        // None of these paths exists on the host. The runtime finds its own libraries two folders up.
        let script = r#"mount -t tmpfs none /mnt && mkdir /mnt/runtime /mnt/app /mnt/scratch && chmod 777 /mnt/scratch &&
            root=$(readlink -f "$1/root") && mount --bind "$root/../.." /mnt/runtime && mount --bind "$1/app" /mnt/app &&
            cd / && HOME=/mnt/scratch TMPDIR=/mnt/scratch exec setpriv --reuid 12345 --regid 12345 --clear-groups \
            "/mnt/runtime/$(basename "$(dirname "$root")")/$(basename "$root")/dotnet" /mnt/app/Shop.dll Leaks.Known"#;
        crate::dotnet::assert_known_leaks(&Run::lossless(|| {
            let mut command = Command::new("unshare");
            command
                .args(["--mount", "--pid", "--fork", "--mount-proc", "sh", "-c", script, "sh"])
                .arg(samples(version));
            let mut target = Target::start(&mut command).inner();
            let status = target.process.status().unwrap();
            assert_eq!((status.own_pid, status.uid), (1, 12345));
            Run::of_request(&mut target, EXACT)
        }));
    }
}

#[test]
fn memsampler_in_a_pid_namespace() {
    let Some(_machine) = alone() else { return };
    let mut command = Command::new("unshare");
    command.args(["--pid", "--fork", "--mount-proc", MEMSAMPLER]);
    let mut sampler =
        Sampler::record(&mut command, &[EXACT, &["--", Target::program().to_str().unwrap(), "family"]].concat());
    sampler.child.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
    crate::malloc::assert_family_is_exact(&sampler.wait());
}
