//! Names for stripped libraries. Every server here is the test's own, on loopback.

mod lines;
mod precompiled;
mod server;

use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::support::*;
use server::{Server, response};

const SOURCE: &str = include_str!("symbols/plugin.c");
/// Shorter than the 20 bytes to which a symbol server's key is padded.
const ID: &str = "0123456789abcdef0123456789abcdef";
const FOUND: &str = "symbols: libplugin.so: ";
const NAMED: &str = ";serve;load_fonts;grow_table";

/// A recording of the stripped library, and the files of its build and of another.
struct Scene {
    folder: TempDir,
    run: Run,
}

impl Scene {
    fn record() -> Self {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("plugin.c"), SOURCE).unwrap();
        // The code's addresses differ from its file offsets, as they do in .NET's libraries.
        let script = format!(
            "build() {{ cc -O2 -g -shared -fPIC -fno-toplevel-reorder -fno-reorder-functions -Wl,-Ttext-segment=0x230000 \
                           -Wl,--build-id=$1 -o $2 plugin.c && objcopy --only-keep-debug $2 $2.debug; }}
             build 0x{ID} whole && build sha1 other && strip -o libplugin.so whole &&
             objcopy --strip-debug whole.debug names.debug && objcopy --compress-debug-sections whole.debug small.debug"
        );
        assert!(Command::new("sh").args(["-c", &script]).current_dir(&folder).status().unwrap().success());
        let mut target = Target::start(Command::new("cat").env("LD_PRELOAD", folder.path().join("libplugin.so")));
        Self { run: Run::of_request(&mut target, EXACT), folder }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// A new folder, with copies of these files under other names.
    fn lay_out(&self, files: &[(&str, &str)]) -> String {
        let folder = tempfile::tempdir_in(&self.folder).unwrap().keep();
        for (file, name) in files {
            std::fs::create_dir_all(folder.join(name).parent().unwrap()).unwrap();
            std::fs::copy(self.path(file), folder.join(name)).unwrap();
        }
        folder.to_str().unwrap().to_owned()
    }

    fn served(&self, file: &str) -> Vec<u8> {
        response("200 OK", &std::fs::read(self.path(file)).unwrap())
    }

    /// The exit status, stdout and stderr.
    fn attempt(&self, options: &[&str], urls: &str) -> (i32, String, String) {
        let mut command = Command::new(MEMSAMPLER);
        command.arg("report").arg(self.run.path()).args(["--metric", "malloc-live"]).args(options);
        let output = command.env("XDG_CACHE_HOME", self.path("cache")).env("DEBUGINFOD_URLS", urls).output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
    }

    /// Asserts which names the library's frames get, if any, and that stderr has `message`.
    #[track_caller]
    fn expect(&self, options: &[&str], urls: &str, names: Option<&str>, message: &str) {
        let (status, stacks, stderr) = self.attempt(&[options, &["--format", "folded"]].concat(), urls);
        assert!(status == 0 && stderr.contains(message) && !stderr.contains("secret"), "{stderr}");
        let leak = stacks.lines().find(|line| line.ends_with(" 70000")).unwrap();
        assert_eq!(leak.contains("libplugin.so+0x"), names.is_none(), "{leak}");
        assert!(leak.contains(names.unwrap_or_default()), "{leak}");
    }

    fn cached(&self) -> usize {
        self.path("cache/memsampler/symbols").read_dir().map_or(0, Iterator::count)
    }
}

#[test]
fn a_folder_gives_names_by_build_id_in_any_layout() {
    let Some(_machine) = shared() else { return };
    let scene = Scene::record();
    scene.expect(&[], "", None, "");
    let by_id = format!(".build-id/{}/{}.debug", &ID[..2], &ID[2..]);
    let layouts: [&[(&str, &str)]; 5] = [
        &[("whole.debug", &by_id)],
        &[("libplugin.so", "libplugin.so"), ("whole.debug", "libplugin.so.dbg")],
        &[("other.debug", &by_id), ("names.debug", "a"), ("small.debug", "usr/lib/.debug/libplugin.so.debug")],
        &[("whole", "libplugin.so")],
        &[("plugin.c", "libplugin.so.dbg"), ("whole.debug", "any name")],
    ];
    let empty = scene.lay_out(&[]);
    std::os::unix::fs::symlink(".", Path::new(&empty).join("loop")).unwrap();
    for folder in layouts.map(|files| scene.lay_out(files)) {
        scene.expect(&["--symbols", &empty, "--symbols", &folder], "", Some(NAMED), FOUND);
    }
    let (_, text, _) = scene.attempt(&["--symbols", &scene.lay_out(layouts[0])], "");
    for function in ["grow_table", "load_fonts"] {
        let line = SOURCE.lines().position(|line| line.contains(&format!("The line of {function}"))).unwrap() + 1;
        assert!(text.contains(&format!("{function}  plugin.c:{line}\n")), "{text}");
    }
    for (file, names, message) in [
        ("names.debug", Some(";serve;load_fonts"), "missing names and 0 of"),
        ("other.debug", None, &format!("no symbols for libplugin.so (build id {ID}): ")),
        ("other.debug", None, "libplugin.so.dbg is from another build"),
        ("libplugin.so", None, "libplugin.so.dbg is stripped too"),
        ("plugin.c", None, "nothing under --symbols matches by build id"),
    ] {
        scene.expect(&["--symbols", &scene.lay_out(&[(file, "libplugin.so.dbg")])], "", names, message);
    }
    let mut diff = Command::new(MEMSAMPLER);
    diff.arg("diff").args([scene.run.path(), scene.run.path()]).arg("--symbols").arg(scene.path("whole.debug"));
    assert_eq!(String::from_utf8(diff.output().unwrap().stderr).unwrap().matches(FOUND).count(), 2);
    assert_eq!(scene.attempt(&["--symbols", &format!("{empty}/missing")], "").0, 2);
}

#[test]
fn debuginfod_is_asked_only_on_request_and_then_cached() {
    let Some(_machine) = shared() else { return };
    let scene = Scene::record();
    let key = format!("/buildid/{ID}/debuginfo");
    let empty = Server::start(Vec::new());
    let server = Server::start(vec![(key.clone(), scene.served("whole.debug"))]);
    let urls = format!("{} http://me:secret%2F@{}/", empty.url(), server.address);
    scene.expect(&["--symbols", &scene.lay_out(&[])], &urls, None, "no symbols");
    assert_eq!((empty.requests(), server.requests()), (vec![], vec![]));

    scene.expect(&["--debuginfod"], &urls, Some(NAMED), &format!("downloading for libplugin.so from {}", server.url()));
    scene.expect(&["--debuginfod"], &urls, Some(NAMED), FOUND);
    let asked: Vec<String> = server.requests().into_iter().filter(|request| request.contains(&key)).collect();
    assert!(asked.len() == 1 && asked[0].contains("Basic bWU6c2VjcmV0Lw=="), "{asked:?}");

    // It stays bound, so that the port is nobody else's, and it refuses connections.
    let closed = rustix::net::socket(rustix::net::AddressFamily::INET, rustix::net::SocketType::STREAM, None).unwrap();
    rustix::net::bind(&closed, &std::net::SocketAddr::from(([127, 0, 0, 1], 0))).unwrap();
    let address = std::net::SocketAddr::try_from(rustix::net::getsockname(&closed).unwrap()).unwrap();
    let offline = format!("--debuginfod=http://me:secret@{address}/secret");
    scene.expect(&[&offline], "", Some(NAMED), "");
    std::fs::write(scene.path(&format!("cache/memsampler/symbols/{ID}.debug")), "damaged").unwrap();
    scene.expect(&[&offline], "", None, &format!("http://{address} cannot be reached (connection refused)"));

    for option in ["--debuginfod", &format!("--debuginfod=me:secret@{address}")] {
        let (status, _, stderr) = scene.attempt(&[option], "");
        assert!(status == 2 && stderr.contains("URL") && !stderr.contains("secret"), "{stderr}");
    }
}

#[test]
fn what_a_symbol_server_sends_is_checked() {
    let Some(_machine) = shared() else { return };
    let scene = Scene::record();
    let key = format!("/store/_.debug/elf-buildid-sym-{ID}00000000/_.debug?token=secret");
    let whole = scene.served("whole.debug");
    let storage = Server::start(vec![("/blob".into(), whole.clone())]);
    for (answer, names, message) in [
        (scene.served("other.debug"), None, "sent a file from another build"),
        (scene.served("libplugin.so"), None, "sent a file that is stripped too"),
        (scene.served("plugin.c"), None, "not a whole ELF file"),
        (whole[..whole.len() / 2].to_vec(), None, "broke off the download"),
        (response("403 Forbidden", b""), None, "refuses access (status 403)"),
        (response("404 Not Found", b""), None, "does not have them"),
        (response(&format!("302 Found\r\nLocation: {}/blob", storage.url()), b""), Some(NAMED), FOUND),
    ] {
        let server = Server::start(vec![(key.clone(), answer)]);
        scene.expect(
            &[&format!("--symbol-server=http://me:secret@{}/store?token=secret", server.address)],
            "",
            names,
            message,
        );
        assert_eq!(scene.cached(), usize::from(names.is_some()));
    }
    assert!(!storage.requests().concat().contains("Basic"), "the password stays with its server");
}
