//! The reader against the compiler's own output, whole and damaged.

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

use super::*;

const PDB: &[u8] = include_bytes!("samples/Sample.pdb");
const ASSEMBLY: &[u8] = include_bytes!("samples/Sample.dll");
const LOOP: u32 = 0x0600_0002;

fn id_of(pdb: &[u8]) -> Id {
    Metadata::parse(pdb).map_or([0; 16], |metadata| metadata.id)
}

fn lines(pdb: &Pdb, token: u32) -> Vec<(u32, &str, u32)> {
    pdb.points(token).iter().map(|point| (point.offset, pdb.file(point).map_or("", |file| file), point.line)).collect()
}

#[test]
fn reads_the_same_lines_beside_and_inside_an_assembly() {
    let embedded = assembly::embedded(ASSEMBLY).unwrap().unwrap();
    for bytes in [PDB, &embedded] {
        let pdb = Pdb::parse(bytes, id_of(bytes)).unwrap();
        let own = "/src/Sample.cs";
        let other = "/src/Other.cs";
        assert_eq!(lines(&pdb, LOOP - 1), [(0, own, 6)]);
        let expected = [(0, own, 10), (5, own, 0), (7, own, 12), (12, own, 11), (21, other, 20_000), (26, own, 16)];
        assert_eq!(lines(&pdb, LOOP), expected);
        for no_method in [0, 0x0600_0000, LOOP + 1, 0x06ff_ffff, 0x0200_0002] {
            assert_eq!(pdb.points(no_method), []);
        }
    }
}

#[test]
fn says_why_it_gives_no_lines() {
    assert!(matches!(Pdb::parse(PDB, [7; 16]), Err(Error::OtherBuild)));
    assert!(matches!(Pdb::parse(b"Microsoft C/C++ MSF 7.00\r\n", [7; 16]), Err(Error::NotPortable)));
    assert!(matches!(assembly::inflate(b"MPDB\xff\xff\xff\x7f"), Err(Error::TooLarge)));
    assert!(assembly::embedded(PDB).is_none());
}

#[test]
fn a_file_past_the_limit_is_not_read() {
    let file = tempfile::tempfile().unwrap();
    file.set_len(MAX_BYTES + 1).unwrap();
    assert!(matches!(Pdb::read(&file, [7; 16]), Err(Error::TooLarge)));
}

#[test]
fn a_cut_file_gives_no_lines() {
    (0..PDB.len()).for_each(|length| assert!(Pdb::parse(&PDB[..length], id_of(PDB)).is_err(), "{length}"));
}

fn damaged(whole: &[u8]) -> impl Strategy<Value = Vec<u8>> {
    let byte = prop_oneof![any::<u8>(), Just(0), Just(0xff), Just(0xdf)];
    prop::collection::vec((any::<Index>(), byte), 1..12).prop_map(|changes| {
        let mut bytes = whole.to_vec();
        changes.into_iter().for_each(|(place, byte)| *place.get_mut(&mut bytes) = byte);
        bytes
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 5000, ..Default::default() })]

    #[test]
    fn a_damaged_pdb_is_refused_or_keeps_its_order(bytes in damaged(PDB)) {
        fuzz(&bytes);
        prop_assert!(Pdb::parse(&bytes, id_of(&bytes)).map_or(0, |pdb| pdb.weight()) < 1 << 20);
    }

    #[test]
    fn so_is_one_in_a_damaged_assembly(bytes in damaged(ASSEMBLY)) {
        fuzz(&bytes);
    }
}
