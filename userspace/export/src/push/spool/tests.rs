use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn take_all(spool: &mut Spool) -> Vec<Option<Vec<u8>>> {
    std::iter::from_fn(|| spool.peek(0).inspect(|next| spool.remove(next.0))).map(|next| next.1.unwrap()).collect()
}

#[test]
fn a_file_that_was_cut_short_is_told_from_the_others() {
    let folder = tempfile::tempdir().unwrap();
    let mut spool = Spool::open(folder.path()).unwrap();
    [b"one", b"two", b"six"].iter().for_each(|body| spool.add(*body).1.unwrap());
    assert!(Spool::open(folder.path()).is_err_and(|error| format!("{error:#}").contains("another agent")));
    File::options().write(true).open(spool.path(1)).unwrap().set_len(6).unwrap();
    assert_eq!(take_all(&mut spool), [Some(b"one".to_vec()), None, Some(b"six".to_vec())]);
}

#[test]
fn what_the_disk_refuses_is_held_in_bounded_memory() {
    let folder = tempfile::tempdir().unwrap();
    let mut spool = Spool::open(folder.path()).unwrap();
    fs::remove_dir(&folder).unwrap();
    fs::write(&folder, "in the way").unwrap();
    let added: Vec<_> = (0..10).map(|byte| spool.add(&vec![byte; (1 << 20) - 4])).collect();
    assert!(added.iter().all(|(_, written)| written.is_err()));
    assert_eq!(added.iter().map(|(dropped, _)| dropped).sum::<u64>(), 2);
    fs::remove_file(&folder).unwrap();
    assert_eq!(spool.close(), 0);
    let kept = take_all(&mut Spool::open(folder.path()).unwrap());
    assert!(kept.iter().map(|body| body.as_ref().unwrap()[0]).eq(2..10));
}

#[test]
fn reads_files_as_released_and_nothing_but_files() {
    let folder = tempfile::tempdir().unwrap();
    let at = |number: u64| folder.path().join(format!("000000000000000{number}.request"));
    rustix::fs::mknodat(rustix::fs::CWD, at(0), rustix::fs::FileType::Fifo, Mode::RWXU, 0).unwrap();
    std::os::unix::fs::symlink(at(3), at(1)).unwrap();
    fs::create_dir(at(2)).unwrap();
    fs::write(at(3), b"\x26\x39\xf4\xcb123456789").unwrap();
    assert_eq!(take_all(&mut Spool::open(folder.path()).unwrap()), [Some(b"123456789".to_vec())]);
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 3);
}

#[test]
fn renamed_copies_are_neither_sent_nor_counted_nor_removed() {
    let folder = tempfile::tempdir().unwrap();
    let mut spool = Spool::open(folder.path()).unwrap();
    spool.add(b"one").1.unwrap();
    let copies = ["0.request", "00000000000000002.request", "+000000000000003.request", "0000000000000000-2.request"];
    copies.iter().for_each(|copy| _ = fs::copy(spool.path(0), folder.path().join(copy)).unwrap());
    spool.close();

    let mut spool = Spool::open(folder.path()).unwrap();
    assert_eq!(spool.size(), (1, BLOCK));
    fs::write(spool.path(1), "the user's").unwrap();
    spool.add(b"two").1.unwrap();
    assert_eq!(take_all(&mut spool), [Some(b"one".to_vec()), Some(b"two".to_vec())]);
    assert_eq!(fs::read_dir(&folder).unwrap().count(), copies.len() + 1);
}

#[test]
fn a_link_in_the_place_of_its_folder_leads_nothing_astray() {
    let root = tempfile::tempdir().unwrap();
    let elsewhere = tempfile::tempdir().unwrap();
    let mut spool = Spool::open(&root.path().join("spool")).unwrap();
    fs::rename(&spool.folder, root.path().join("moved")).unwrap();
    std::os::unix::fs::symlink(&elsewhere, &spool.folder).unwrap();
    spool.add(b"one").1.unwrap();
    assert_eq!(fs::read_dir(&elsewhere).unwrap().count(), 0);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 32, ..Default::default() })]

    #[test]
    fn keeps_the_newest_within_its_cap_across_restarts(steps in prop::collection::vec((1..20_000usize, any::<bool>()), 1..30)) {
        let folder = tempfile::tempdir().unwrap();
        let open = || Spool { cap: 65_536, ..Spool::open(folder.path()).unwrap() };
        let mut spool = open();
        let mut bodies = Vec::new();
        let mut dropped = 0;
        for (index, (length, restarts)) in steps.into_iter().enumerate() {
            let body = vec![index as u8; length];
            dropped += spool.add(&body).0 as usize;
            bodies.push(Some(body));
            if restarts {
                spool.close();
                spool = open();
            }
            prop_assert!(requests_in(folder.path()).unwrap().map(|file| file.1).sum::<u64>() <= spool.cap);
            prop_assert!(dropped == 0 || spool.bytes > spool.cap - 5 * BLOCK);
        }
        prop_assert_eq!(&take_all(&mut spool)[..], &bodies[dropped..]);
        prop_assert_eq!(spool.size(), (0, 0));
    }
}
