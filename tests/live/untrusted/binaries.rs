//! Libraries that are damaged, built to do harm, or changed while they are in use.

use std::path::PathBuf;
use std::sync::LazyLock;

use super::elf::Elf;
use super::*;

const FLAGS: &[&str] = &["-g", "-shared", "-fPIC", "-nostdlib", "-fno-toplevel-reorder", "-Wl,-z,noseparate-code"];
const NAME: &str = "in_library";

static LIBRARY: LazyLock<PathBuf> = LazyLock::new(|| compile("library", "library.so", FLAGS));

fn entry() -> usize {
    Elf::read(&LIBRARY).section(".text").start
}

/// Has the victim map the file, and reserve a mebibyte through it.
fn enter(target: &mut Target, path: &Path) {
    order(target, &format!("enter {} {}", entry(), text(path)));
}

/// Records in a cgroup that is too small for any of the sizes that the files claim.
fn record(target: &mut Target, work: impl FnOnce(&mut Target)) -> Folded {
    let group = TestCgroup::with_limit(1024 * MIB);
    let sampler =
        Sampler::record(&mut group.wrap(&Command::new(MEMSAMPLER)), &["--pid", &target.pid(), "--malloc", "off"]);
    work(target);
    let run = sampler.stop();
    // The tests' build checks for overflows, which blazesym's arithmetic on addresses has.
    assert!(run.stderr.lines().all(|line| !line.contains("panicked") || line.contains("/blazesym-")), "{}", run.stderr);
    run.folded("reserved")
}

/// Each has a few changes, anywhere but in the code that the victim will run.
fn mutants(count: usize) -> impl Iterator<Item = Elf> {
    let whole = Elf::read(&LIBRARY);
    let mut state = 1u64;
    let sections = [".dynsym", ".eh_frame_hdr", ".eh_frame", ".debug_info", ".debug_abbrev", ".debug_line", ".symtab"];
    let headers = [4..400, whole.section_headers(), whole.section_headers(), whole.section(".note.gnu.build-id")];
    let parts: Vec<_> = sections.iter().map(|name| whole.section(name)).chain(headers).collect();
    let mut below = move |limit: usize| {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 33) as usize % limit
    };
    (0..count).map(move |_| {
        let mut mutant = whole.clone();
        let part = &parts[below(parts.len())];
        for _ in 0..=below(4) {
            let at = part.start + below(part.len());
            let end = (at + [1, 1, 4, 8][below(4)]).min(part.end);
            let value = [0, 0xff, below(256)][below(3)];
            mutant.0[at..end].fill(value as u8);
        }
        mutant
    })
}

#[test]
fn seeded_damage_costs_names_and_never_bytes() {
    let Some(_machine) = shared() else { return };
    let count = std::env::var("MEMSAMPLER_MUTANTS").map_or(200, |count| count.parse().unwrap());
    let folder = tempfile::tempdir().unwrap();
    let mut target = victim();
    let mapped = record(&mut target, |target| {
        for (number, mutant) in mutants(count).enumerate() {
            enter(target, &mutant.write(folder.path().join(format!("{number}.so"))));
        }
    });
    assert_eq!(mapped.sum("reserves") + mapped.sum("[stack lost]") / MIB * MIB, count as i64 * MIB);
    assert!(mapped.sum(NAME) > 0 && mapped.sum(NAME) < count as i64 * MIB);
    assert_unharmed(target);

    let mut target = victim();
    for mutant in mutants(count) {
        let path = mutant.write(folder.path().join("libc.so.6"));
        let address = order(&mut target, &format!("enter 0 {}", text(&path)));
        let sites = memsampler_capture::check_allocator(&target.process);
        assert!(sites.ok().is_none_or(|sites| sites > 0));
        order(&mut target, &format!("unmap {address}"));
    }
    assert_unharmed(target);
}

/// One function, with calls that are inlined 300,000 deep.
fn deeply_nested(library: Elf) -> Elf {
    const WITH_RANGE: [u8; 7] = [1, 0x11, 0x01, 0x12, 0x07, 0, 0];
    let abbreviations = [&[1, 0x11][..], &WITH_RANGE, &[2, 0x2e], &WITH_RANGE, &[3, 0x1d, 1, 0, 0, 0]].concat();
    let range = [entry() as u64, 64].map(u64::to_le_bytes).concat();
    let unit = [&[4, 0, 0, 0, 0, 0, 8, 1][..], &range, &[2], &range, &[3; 300_000]].concat();
    let entries = [&(unit.len() as u32).to_le_bytes()[..], &unit].concat();
    library.with_contents(".debug_abbrev", &abbreviations).with_contents(".debug_info", &entries)
}

#[test]
fn bombs_and_endless_tables_are_passed_over() {
    let Some(_machine) = shared() else { return };
    let folder = tempfile::tempdir().unwrap();
    let whole = Elf::read(&LIBRARY);
    let mut compressed = Elf::copied(&LIBRARY, &["--compress-debug-sections=zlib"]);
    compressed.set(compressed.section(".debug_info").start + 8, 1 << 45);
    let endless = Elf::read(&compile("library", "endless.so", &[FLAGS, &["-DENDLESS"]].concat()));
    let huge = |name: &str| whole.clone().with_size(name, 3 << 30);
    let named = [compressed, endless, deeply_nested(whole.clone()), huge(".debug_str"), huge(".eh_frame")];
    let nameless = [huge(".symtab"), huge(".note.gnu.build-id")];
    let mut target = victim();
    let mapped = record(&mut target, |target| {
        for (number, bomb) in named.iter().chain(&nameless).enumerate() {
            let path = bomb.write(folder.path().join(format!("{number}.so")));
            std::fs::File::options().write(true).open(&path).unwrap().set_len(4 << 30).unwrap();
            enter(target, &path);
        }
    });
    assert_eq!(mapped.sum("reserves"), 7 * MIB, "{mapped:?}");
    // The nested function has no name in its DWARF, and keeps that of its symbol.
    assert!(mapped.sum(NAME) >= named.len() as i64 * MIB, "{mapped:?}");
    assert_unharmed(target);
}

#[test]
fn links_to_debug_files_are_followed_only_inside_the_targets_root() {
    let Some(_machine) = shared() else { return };
    let root = tempfile::tempdir().unwrap();
    let outside = tempfile::tempdir().unwrap();
    let mut target = victim();
    let debug = Elf::copied(&LIBRARY, &["--only-keep-debug"]);
    let on_host = debug.write(outside.path().join("host.debug"));
    let blocking = outside.path().join("fifo");
    debug.write(root.path().join("inside.debug"));
    symlink(&on_host, root.path().join("link.debug")).unwrap();
    [&blocking, &root.path().join("fifo")].into_iter().for_each(|path| fifo(path));
    let stripped = Elf::copied(&LIBRARY, &["--strip-all", &format!("--add-gnu-debuglink={}", text(&on_host))]);
    let checksum = stripped.0[stripped.section(".gnu_debuglink")].last_chunk::<4>().copied().unwrap();
    let linked = |path: &str| {
        let mut link = path.as_bytes().to_vec();
        link.resize((link.len() + 1).next_multiple_of(4), 0);
        stripped.clone().with_contents(".gnu_debuglink", &[&link[..], &checksum].concat())
    };
    let shared = Elf::copied(&LIBRARY, &["--add-section", &format!(".gnu_debugaltlink={}", text(&LIBRARY))]);
    let shared = shared.with_contents(".gnu_debugaltlink", format!("{}\0some build id", text(&blocking)).as_bytes());
    let links = ["inside.debug", "link.debug", text(&on_host), text(&blocking), "fifo"];
    assert_eq!(order(&mut target, &format!("chroot 0 {}", text(root.path()))), 0);
    let mapped = record(&mut target, |target| {
        for (number, library) in links.into_iter().map(linked).chain([shared]).enumerate() {
            library.write(root.path().join(format!("{number}.so")));
            enter(target, Path::new(&format!("/{number}.so")));
        }
    });
    let is_nameless =
        |number| mapped.0.iter().flat_map(|(stack, _)| stack).any(|frame| frame.starts_with(&format!("{number}.so+")));
    assert_eq!((0..6).map(is_nameless).collect::<Vec<_>>(), [false, true, true, true, true, false], "{mapped:?}");
    assert_eq!(mapped.sum(NAME), 2 * MIB);
}

#[test]
fn a_library_that_is_replaced_keeps_its_names_and_one_that_is_cut_short_gets_no_others() {
    let Some(_machine) = shared() else { return };
    let folder = tempfile::tempdir().unwrap();
    let mut target = victim();
    let other = Elf::copied(&LIBRARY, &["--strip-debug", "--redefine-sym", &format!("{NAME}=impostor")]);
    let [replaced, cut] = ["replaced.so", "cut.so"].map(|name| Elf::read(&LIBRARY).write(folder.path().join(name)));
    let mapped = record(&mut target, |target| {
        enter(target, &replaced);
        std::fs::rename(other.write(folder.path().join("new.so")), &replaced).unwrap();
        enter(target, &cut);
        std::fs::write(&cut, &other.0[..100]).unwrap();
    });
    assert!(mapped.sum("reserves") == 2 * MIB && mapped.sum(NAME) >= MIB && mapped.sum("impostor") == 0, "{mapped:?}");
}

#[test]
fn code_past_the_limit_on_files_has_its_bytes_and_no_name() {
    let Some(_machine) = shared() else { return };
    let mut target = victim();
    order(&mut target, &format!("copies 16384 {}", text(&LIBRARY)));
    let mapped = record(&mut target, |target| enter(target, &LIBRARY));
    let is_new = |stack: &[String]| stack[0] != "[before attach]";
    assert_eq!((mapped.sum_where(is_new), mapped.sum(NAME)), (MIB + (64 << 10), 0));
    assert_unharmed(target);
}
