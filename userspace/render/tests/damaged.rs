//! No change to a real recording's contents makes a report panic.

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

#[path = "../../../fuzz/src/recording.rs"]
mod recording;

const REAL: &[u8] = include_bytes!("../../../tests/recordings/version-1.msrec");

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 48, ..Default::default() })]

    #[test]
    fn whatever_follows_a_whole_header_opens(choice: u32, changes in prop::collection::vec(any::<(Index, u8)>(), 1..4)) {
        let change = |message: &mut Vec<u8>| {
            for (place, byte) in &changes {
                *place.get_mut(message) = *byte;
            }
        };
        let file = recording::mutated(REAL, choice, change).expect("the file has chunks");
        let has_its_header = file[..32] == recording::mutated(REAL, 2, |_| {}).expect("the same")[..32];
        prop_assert!(recording::report(&file) || !has_its_header);
    }
}
