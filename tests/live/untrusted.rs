//! What a target, or another user, puts in memsampler's way.

mod binaries;
mod elf;
mod outputs;
mod untouched;

use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use rustix::fs::{CWD, FileType, Mode};

use crate::errors::assert_fails;
use crate::faults::{LEAK, assert_unharmed, order, victim};
use crate::support::*;

fn fifo(path: &Path) {
    rustix::fs::mknodat(CWD, path, FileType::Fifo, Mode::from(0o666), 0).unwrap();
}

fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}

#[test]
fn lists_that_loop_in_the_allocator_and_the_linker() {
    let Some(_machine) = shared() else { return };
    let mut target = victim();
    order(&mut target, "tangle");
    assert_eq!(explain(&target)["process"]["comm"], "victim");
    assert_fails(&memsampler(&["--pid", &target.pid(), "--malloc", "shim"]), 1, "libraries");
    assert_eq!(target.finish().code(), Some(3));
}

#[test]
fn the_shim_writes_nothing_through_links_in_the_targets_root() {
    let Some(_machine) = shared() else { return };
    let root = tempfile::tempdir().unwrap();
    let outside = tempfile::tempdir().unwrap();
    let mut target = victim();
    symlink(&outside, root.path().join("tmp")).unwrap();
    symlink(Path::new("..").join(outside.path().file_name().unwrap()), root.path().join("run")).unwrap();
    let own = root.path().join("proc").join(target.pid());
    std::fs::create_dir_all(&own).unwrap();
    fifo(&own.join("status"));
    assert_eq!(order(&mut target, &format!("chroot 0 {}", text(root.path()))), 0);
    let long_ago = std::time::UNIX_EPOCH;
    std::fs::File::open(&outside).unwrap().set_modified(long_ago).unwrap();
    let run = Run::of_request(&mut target, &["--malloc", "shim", "--sample-interval", "0"]);
    assert_eq!(run.folded("malloc-live").sum("leaks"), LEAK);
    assert_eq!(outside.path().metadata().unwrap().modified().unwrap(), long_ago);
    assert_unharmed(target);
}

#[test]
fn fifos_and_endless_files_in_place_of_a_runtimes_own() {
    let Some(_machine) = shared() else { return };
    let Some(version) = runtimes().last() else { return };
    let folder = tempfile::tempdir().unwrap();
    assert!(
        Command::new("cp").arg("-r").arg(samples(version).join("app")).arg(folder.path()).status().unwrap().success()
    );
    let mut command = Command::new(samples(version).join("root/dotnet"));
    let app = folder.path().join("app");
    let mut target = Target::start(command.arg(app.join("Shop.dll")).arg("Leaks.LargeMapping").env("TMPDIR", &app));
    let replace = |name: &str, make: fn(&Path)| std::fs::remove_file(app.join(name)).map(|()| make(&app.join(name)));
    replace("Shop.pdb", fifo).unwrap();
    replace("Shop.runtimeconfig.json", |path| symlink("/dev/zero", path).unwrap()).unwrap();
    replace("Shop.dll", fifo).unwrap();
    let run = Run::of_request(&mut target, &["--malloc", "off"]);
    assert!(run.report(&["--metric", "reserved", "--format", "folded"]).contains("Shop.Leaks.LargeMapping"));

    // The link leads to a socket of the test's, which must get no connection.
    let bait = std::os::unix::net::UnixListener::bind(app.join("bait")).unwrap();
    let names = std::fs::read_dir(&app).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let socket = names.into_iter().find(|name| name.starts_with("dotnet-diagnostic-")).unwrap();
    for make in [fifo, |path: &Path| symlink("bait", path).unwrap()] {
        replace(&socket, make).unwrap();
        assert_fails(&memsampler(&["heap", "--exact", "--pid", &target.pid()]), 1, "no diagnostics socket");
    }
    assert!(bait.set_nonblocking(true).and_then(|()| bait.accept()).is_err());
    target.request();
}
