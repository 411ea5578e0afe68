//! Made-up cores, for the forms that no real writer gives here.

use std::io::Write;
use std::os::unix::fs::FileExt;

use proptest::prelude::*;

use super::*;
use crate::memory::Page;

const PAGE: u64 = 4096;
const READ_ONLY: u32 = 4;
const WRITABLE: u32 = 6;
const X86_64: u16 = 62;
const ARM64: u16 = 183;
const PROGRAM: u64 = 0x40_0000;
const HEAP: u64 = 0x100_0000;
const STACK: u64 = 0x7000_0000_0000;

fn bytes_of(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

fn elf_header(kind: u16, machine: u16, count: usize) -> Vec<u8> {
    let identity = u64::from_le_bytes(*b"\x7fELF\x02\x01\x01\0");
    let kind_and_machine = u64::from(kind) | u64::from(machine) << 16 | 1 << 32;
    bytes_of(&[identity, 0, kind_and_machine, 0, 64, 0, 64 << 32 | 56 << 48, count.min(0xffff) as u64])
}

fn program_header(kind: u32, flags: u32, offset: u64, start: u64, stored: u64, size: u64) -> Vec<u8> {
    bytes_of(&[u64::from(kind) | u64::from(flags) << 32, offset, start, 0, stored, size, 4])
}

fn note(name: &str, kind: u32, content: &[u8]) -> Vec<u8> {
    let mut bytes = [name.len() as u32 + 1, content.len() as u32, kind].map(u32::to_le_bytes).concat();
    for part in [format!("{name}\0").as_bytes(), content] {
        bytes.extend(part);
        bytes.resize(bytes.len().next_multiple_of(4), 0);
    }
    bytes
}

/// A page of headers, a page of constants and a page of data.
fn program(build_id: u8) -> Vec<u8> {
    let id = note("GNU", 3, &[build_id; 20]);
    let mut bytes = elf_header(2, X86_64, 3);
    bytes.extend(program_header(1, READ_ONLY, 0, PROGRAM, 2 * PAGE, 2 * PAGE));
    bytes.extend(program_header(1, WRITABLE, 2 * PAGE, PROGRAM + 2 * PAGE, PAGE, PAGE));
    bytes.extend(program_header(4, READ_ONLY, 64 + 3 * 56, 0, id.len() as u64, 0));
    bytes.extend(id);
    bytes.resize(PAGE as usize, 0);
    bytes.resize(3 * PAGE as usize, 7);
    bytes
}

/// A core in the kernel's form, of a program at `/bin/shop`.
struct Sketch {
    machine: u16,
    /// Each one's start, pages, flags and stored bytes.
    segments: Vec<(u64, u64, u32, Vec<u8>)>,
}

impl Sketch {
    fn new() -> Self {
        let page = |byte: u8| vec![byte; PAGE as usize];
        let segments = vec![
            (PROGRAM, 2, READ_ONLY, program(1)[..PAGE as usize].to_vec()),
            (PROGRAM + 2 * PAGE, 1, WRITABLE, page(8)),
            (HEAP, 3, WRITABLE, [page(1), page(0), page(2)].concat()),
            (STACK, 1, WRITABLE, page(3)),
        ];
        Self { machine: X86_64, segments }
    }

    fn notes(&self) -> Vec<u8> {
        let mut status = [0; 49];
        status[14 + if self.machine == ARM64 { 31 } else { 19 }] = STACK + 8;
        let process = [bytes_of(&[0, 0, 0, 77, 0]), b"shop".to_vec(), vec![0; 92]].concat();
        let files = bytes_of(&[2, PAGE, PROGRAM, PROGRAM + 2 * PAGE, 0, PROGRAM + 2 * PAGE, PROGRAM + 3 * PAGE, 2]);
        [
            note("CORE", 1, &bytes_of(&status)),
            note("CORE", 3, &process),
            note("CORE", 6, &bytes_of(&[libc::AT_PHDR, PROGRAM + 64, libc::AT_RANDOM, STACK + 16])),
            note("CORE", 0x4649_4c45, &[&files[..], b"/bin/shop\0/bin/shop\0"].concat()),
        ]
        .concat()
    }

    fn bytes(&self) -> Vec<u8> {
        let notes = self.notes();
        let notes_at = 64 + 56 * (self.segments.len() as u64 + 1);
        let data_at = (notes_at + notes.len() as u64).next_multiple_of(PAGE);
        let mut bytes = elf_header(4, self.machine, self.segments.len() + 1);
        bytes.extend(program_header(4, 0, notes_at, 0, notes.len() as u64, 0));
        let mut data = Vec::<u8>::new();
        for (start, pages, flags, stored) in &self.segments {
            let offset = data_at + data.len() as u64;
            bytes.extend(program_header(1, *flags, offset, *start, stored.len() as u64, pages * PAGE));
            data.extend(stored);
        }
        bytes.extend(notes);
        bytes.resize(data_at as usize, 0);
        [bytes, data].concat()
    }
}

fn sysroot_with(program: &[u8]) -> tempfile::TempDir {
    let root = tempfile::tempdir().unwrap();
    std::fs::create_dir(root.path().join("bin")).unwrap();
    std::fs::write(root.path().join("bin/shop"), program).unwrap();
    root
}

fn read(bytes: &[u8], sysroot: &tempfile::TempDir) -> Result<Core, CoreError> {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(bytes).unwrap();
    Core::read(file, Some(sysroot.path()))
}

#[test]
fn gives_the_process_its_mappings_and_its_registers_on_both_machines() {
    for machine in [X86_64, ARM64] {
        let core = read(&Sketch { machine, ..Sketch::new() }.bytes(), &sysroot_with(&program(1))).unwrap();
        assert_eq!((core.pid(), core.comm(), core.threads()[0].stack_pointer), (77, "shop", STACK + 8));
        let view = core.view();
        let names: Vec<&str> = view.mappings.iter().map(|mapping| mapping.name.as_str()).collect();
        assert_eq!(names, ["/bin/shop", "/bin/shop", "[heap]", "[stack]"]);
        assert!(view.is_program(&view.mappings[1]) && !core.is_partial());
    }
}

#[test]
fn a_file_stands_in_only_if_it_is_the_same_build() {
    let root = sysroot_with(&program(1));
    let core = read(&Sketch::new().bytes(), &root).unwrap();
    assert_eq!(core.view().memory.u16_at(PROGRAM + 2 * PAGE - 1), Some(0x0807));

    let root = sysroot_with(&program(2));
    let core = read(&Sketch::new().bytes(), &root).unwrap();
    let view = core.view();
    assert_eq!(view.memory.page(PROGRAM + PAGE), Page::OutOfReach);
    assert!(view.files.open_mapped(&view.mappings[0]).is_err());
    assert!(core.warnings().iter().any(|warning| warning.contains("/bin/shop") && warning.contains("--sysroot")));
}

#[test]
fn a_link_does_not_lead_out_of_the_sysroot() {
    let outside = sysroot_with(&program(1));
    let root = tempfile::tempdir().unwrap();
    std::os::unix::fs::symlink(outside.path().join("bin"), root.path().join("bin")).unwrap();
    assert_eq!(read(&Sketch::new().bytes(), &root).unwrap().view().memory.u8_at(PROGRAM + PAGE), None);
}

#[test]
fn zeros_are_resident_only_where_holes_tell_them_from_untouched_pages() {
    let root = sysroot_with(&program(1));
    let bytes = Sketch::new().bytes();
    let heap_pages = |core: Core| core.view().mapping_at(HEAP).unwrap().usage.resident / PAGE;
    assert_eq!(heap_pages(read(&bytes, &root).unwrap()), 2);

    // The last page, which is the stack's, becomes a hole.
    let file = tempfile::tempfile().unwrap();
    file.write_all_at(&bytes[..bytes.len() - PAGE as usize], 0).unwrap();
    file.set_len(bytes.len() as u64).unwrap();
    let core = Core::read(file, Some(root.path())).unwrap();
    assert_eq!(core.view().mapping_at(STACK).unwrap().usage.resident, 0);
    assert_eq!(heap_pages(core), 3);
}

#[test]
fn what_is_omitted_or_cut_off_is_unknown() {
    let root = sysroot_with(&program(1));
    let mut sketch = Sketch::new();
    sketch.segments[2].3.clear();
    let core = read(&sketch.bytes(), &root).unwrap();
    assert_eq!(core.view().memory.read_sparse(HEAP, &mut [0; 100]), 100);
    assert!(core.is_partial());

    let bytes = Sketch::new().bytes();
    let core = read(&bytes[..bytes.len() - PAGE as usize - 1], &root).unwrap();
    assert_eq!([HEAP, HEAP + 2 * PAGE].map(|at| core.view().memory.page(at)), [Page::Present, Page::OutOfReach]);
    assert!(core.is_partial() && core.warnings()[0].contains("truncated"));
}

#[test]
fn reads_more_segments_than_the_elf_header_can_count() {
    let mut sketch = Sketch::new();
    sketch.segments.splice(3..3, (0..70_000).map(|index| ((1 << 40) + 2 * index * PAGE, 1, 0, Vec::new())));
    let core = read(&sketch.bytes(), &sysroot_with(&program(1))).unwrap();
    assert_eq!((core.view().mappings.len(), core.view().memory.u8_at(STACK)), (70_004, Some(3)));
}

#[test]
fn other_files_get_a_remedy() {
    let root = tempfile::tempdir().unwrap();
    let error = |bytes: &[u8]| read(bytes, &root).err().unwrap().to_string();
    assert!(error(b"\x28\xb5\x2f\xfd....").contains("zstd -d"));
    assert!(error(&program(1)).contains("gcore") && error(b"text").contains("gcore"));
    assert!(error(&Sketch::new().bytes()[..200]).contains("truncated"));
    assert!(error(&Sketch { machine: 243, ..Sketch::new() }.bytes()).contains("x86-64 or arm64"));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

    /// The damage hits the headers and the notes, or the copy of the program's headers.
    #[test]
    fn a_damaged_core_gives_an_error_or_a_sound_target(
        damage in prop::collection::vec((prop_oneof![0..1100usize, 4096..4400usize], any::<u8>()), 1..6),
        cut in prop_oneof![Just(0), 0..28_000usize],
    ) {
        let mut bytes = Sketch::new().bytes();
        damage.into_iter().for_each(|(place, byte)| bytes[place] = byte);
        let root = sysroot_with(&program(1));
        let Ok(core) = read(&bytes[..bytes.len() - cut], &root) else { return Ok(()) };
        let view = core.view();
        core.warnings();
        prop_assert!(view.mappings.windows(2).all(|pair| pair[0].end <= pair[1].start));
        prop_assert!(view.resident.windows(2).all(|pair| pair[0].end < pair[1].start));
        for mapping in view.mappings {
            prop_assert!(mapping.start < mapping.end && mapping.usage.resident <= mapping.size());
            view.memory.read_sparse(mapping.end - 8, &mut [0; 16]);
        }
        for run in view.resident {
            prop_assert!(view.memory.u8_at(run.start).is_some() && view.memory.u8_at(run.end - 1).is_some());
        }
    }
}
