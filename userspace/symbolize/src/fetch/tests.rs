//! The limits and the checks, on small libraries that are compiled here. `tests/live/symbols.rs` has the whole way.

use std::io::{self, Read};
use std::path::Path;
use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use memsampler_recording::schema::{Definitions, Frame, Module};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::build_id::hex;
use crate::fetch::elf::{Contents, Segment};
use crate::fetch::server::Download;

const ID: [u8; 8] = [0xab; 8];
static LIBRARY: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("one.c"), "int one(void) { return 1; }\n").unwrap();
    let mut compile = std::process::Command::new("cc");
    compile.args(["-g", "-shared", "-nostdlib", "-Wl,-z,noseparate-code", "one.c"]).current_dir(&folder);
    assert!(compile.arg(format!("-Wl,--build-id=0x{}", hex(&ID))).status().unwrap().success());
    std::fs::read(folder.path().join("a.out")).unwrap()
});

fn download(body: impl Read + 'static) -> Download {
    Download { size: None, body: Box::new(body) }
}

fn files_in(folder: &Path) -> Vec<String> {
    let mut names: Vec<_> =
        folder.read_dir().unwrap().map(|file| file.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

#[test]
fn a_download_that_fails_a_check_leaves_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let cache = Cache { max_file_bytes: 1 << 20, ..Cache::at(folder.path()) };
    let failure = |id: &[u8], download| cache.store(id, download).unwrap_err().to_string();
    assert!(failure(&ID, download(io::repeat(0))).contains("more than 1 MiB"));
    assert!(failure(&ID, Download { size: Some(2 << 20), ..download(io::empty()) }).contains("more than 1 MiB"));
    assert!(failure(&ID, download(&LIBRARY[..LIBRARY.len() - 1])).contains("not a whole ELF file"));
    assert!(failure(&[1; 8], download(&LIBRARY[..])).contains("another build"));
    assert_eq!(files_in(folder.path()), [""; 0]);
}

#[test]
fn a_full_cache_drops_what_was_used_longest_ago() {
    let folder = tempfile::tempdir().unwrap();
    let cache = Cache { max_total_bytes: LIBRARY.len() as u64 + 150, ..Cache::at(folder.path()) };
    for (name, hours) in [("old.debug", 3), ("new.debug", 2), ("killed.partial", 2), ("busy.partial", 0), ("mine", 9)] {
        let file = std::fs::File::create(folder.path().join(name)).unwrap();
        file.set_len(100).unwrap();
        file.set_modified(SystemTime::now() - Duration::from_secs(3600 * hours)).unwrap();
    }
    cache.store(&ID, download(&LIBRARY[..])).unwrap();
    assert_eq!(files_in(folder.path()), ["abababababababab.debug", "busy.partial", "mine", "new.debug"]);
    assert!(cache.get(&ID).is_some());
}

#[test]
fn a_silent_server_is_given_up_and_not_asked_again() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let mut server = Server::with_timeout(Protocol::Ssqp, &url, Duration::from_millis(50)).unwrap();
    let failure = server.request(&ID).err().unwrap();
    assert!(matches!(failure, Failure::Slow), "{failure}");
    server.record_failure(&failure);
    drop(listener);
    assert!(matches!(server.request(&ID), Err(Failure::Slow)));
}

#[test]
fn only_the_origin_of_a_url_is_shown() {
    let shown = |url| Server::new(Protocol::Debuginfod, url).ok().map(|server| server.to_string());
    assert_eq!(shown("https://me:secret@localhost:8002/secret?key=secret").unwrap(), "https://localhost:8002");
    assert_eq!(shown("http://secret@[::1]/").unwrap(), "http://[::1]");
    for bad in
        ["localhost", "ftp://localhost", "http://me:12/34@localhost", "http://me:12#4@localhost", "http://me:secret"]
    {
        assert_eq!(shown(bad), None, "{bad}");
    }
}

#[test]
fn an_offset_is_placed_only_where_that_is_certain() {
    let address = |offset, size: u64, mapped_at| {
        let code = vec![Segment { addresses: 0x5440..0x7100, offset }];
        let file = DebugFile { path: "".into(), build_id: Vec::new(), contents: Contents::Lines, code };
        let module =
            Module { start: 0x10_0000, end: 0x10_0000 + size, offset: 0x4000, address: mapped_at, ..Module::default() };
        file.address(&module, 0x4500)
    };
    assert_eq!([address(None, 0x1000, Some(0x5000)), address(Some(0x4440), 0x1000, None)], [Some(0x5500); 2]);
    assert_eq!([address(None, 0x3000, None), address(None, 0x1000, None)], [Some(0x5500), None]);
    assert_eq!([address(None, 0x3000, Some(0x9000)), address(None, 0x3000, Some(u64::MAX))], [None; 2]);
}

/// The names that `library` gives to every fourth byte of its first page.
fn names_from(library: &[u8]) -> Vec<String> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("any"), library).unwrap();
    let modules = vec![Module { build_id: ID.into(), address: Some(0), ..Module::default() }];
    let frames = (0..4096).step_by(4).map(|offset| Frame { module: 1, offset, ..Frame::default() }).collect();
    let mut tables = Tables::default();
    tables.extend(Definitions { modules, frames, ..Definitions::default() }).unwrap();
    let mut said = 0;
    Sources { folders: vec![folder.path().into()], downloads: None }.apply(&mut tables, &mut |_| said += 1);
    assert_eq!(said, 1);
    tables.frames().iter().map(|frame| frame.name.clone()).filter(|name| !name.is_empty()).collect()
}

#[test]
fn names_only_the_bytes_of_a_function() {
    let names = names_from(&LIBRARY);
    assert!((1..8).contains(&names.len()) && names.iter().all(|name| name == "one"), "{names:?}");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_damaged_file_gets_its_line_and_no_panic(changes in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..20)) {
        let mut library = LIBRARY.clone();
        changes.into_iter().for_each(|(place, byte)| *place.get_mut(&mut library) = byte);
        names_from(&library);
    }
}
