//! Live samples past their limit.

use memsampler_facts::{Change, MILLISECOND};
use memsampler_model::{Model, Origin, Settings};
use memsampler_recording::schema::Metric;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const LIMIT: usize = 4096;

fn limited() -> Model {
    Model::new(Settings { max_live_samples: Some(LIMIT), ..Settings::default() })
}

/// A block's number is its address, and the millisecond of its allocation.
fn allocate(model: &mut Model, number: u64, size: u64, stack: u32) {
    let change = Change::Allocated { address: number, size, interval: 1, tracked: true };
    model.apply(number * MILLISECOND, &change, Origin { stack, ..Origin::default() });
}

fn free(model: &mut Model, number: u64) {
    model.apply(u64::MAX / 2, &Change::Freed { address: number, tid: 1 }, Origin::default());
}

#[test]
fn a_long_leak_keeps_its_bytes_in_few_samples_and_leaves_a_small_one_alone() {
    let mut model = limited();
    let mut forgotten = 0;
    for number in 0..200_000 {
        allocate(&mut model, number, 100, if number % 1000 == 0 { 2 } else { 1 });
        let (samples, gone) = model.take_dropped_blocks();
        forgotten += gone.len();
        assert!(samples == number as usize + 1 && samples - forgotten <= LIMIT);
    }
    assert_eq!(model.live_samples(0).count(), 200_000 - forgotten);
    let bytes = |stack| Vec::from_iter(model.live_samples(0).filter(|one| one.stack == stack).map(|one| one.bytes));
    assert_eq!(bytes(1).iter().sum::<u64>(), 199_800 * 100);
    assert_eq!(bytes(2), [100; 200]);
    // The rules would take a fall in any second's bytes for blocks that were freed.
    let changes = model.take_interval(u64::MAX).changes;
    let live = changes.iter().find(|changes| changes.metric == Metric::MallocLive as i32).unwrap();
    assert!(live.values.iter().all(|value| [100, 99_900].contains(value)));
}

#[test]
fn blocks_that_are_freed_soon_do_not_blur_the_leak_beside_them() {
    let mut model = limited();
    for number in 0..200_000 {
        allocate(&mut model, number, 100, 1);
        if number >= 100 && number % 2 == 0 {
            free(&mut model, number - 100);
        }
    }
    assert_eq!(model.total(Metric::MallocLive), (100_000 + 50) * 100);
}

#[test]
fn more_origins_than_the_limit_lose_nothing() {
    let mut model = limited();
    (0..20_000).for_each(|number| allocate(&mut model, number, 100, number as u32));
    assert_eq!(model.take_dropped_blocks(), (20_000, Vec::new()));
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 12, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn frees_of_merged_samples_are_estimated_without_bias_and_come_to_zero(
        sizes in prop::collection::vec(1..2000u64, 2..9),
        stacks in 1..4u64,
    ) {
        const BLOCKS: u64 = 30_000;
        let mut model = limited();
        let size = |number: u64| sizes[number as usize % sizes.len()];
        (0..BLOCKS).for_each(|number| allocate(&mut model, number, size(number), (number / 7 % stacks) as u32));
        let all = model.total(Metric::MallocLive);
        prop_assert_eq!(all as u64, (0..BLOCKS).map(size).sum::<u64>());

        let (first, rest): (Vec<u64>, Vec<u64>) = (0..BLOCKS).partition(|&number| size(number) == sizes[0]);
        first.iter().for_each(|&number| free(&mut model, number));
        let error = model.total(Metric::MallocLive) - rest.iter().map(|&number| size(number) as i64).sum::<i64>();
        prop_assert!(error.abs() < all / 20, "{error} of {all}");
        rest.iter().for_each(|&number| free(&mut model, number));
        prop_assert_eq!(model.total(Metric::MallocLive), 0);
    }
}
