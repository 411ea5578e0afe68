//! Which calls are reported, and with what weight.

use std::process::Command;

use memsampler_shim::{Counters, Interval, Sampling};

use crate::target::{ADAPTIVE, Build, EACH, EXACT, Target};

fn every(bytes: u64) -> Sampling {
    Sampling { interval: Interval::Fixed(bytes), min_size: 0 }
}

/// Each caller takes enough samples to put 5% beyond eight standard deviations.
fn assert_near(found: u64, expected: u64) {
    assert!(found.abs_diff(expected) < expected / 20, "{found} is not near {expected}");
}

#[test]
fn the_arithmetic_agrees_with_libm() {
    let build = Build::empty();
    assert!(Command::new(build.compile("cc", "arithmetic", "-lm")).status().unwrap().success());
}

#[test]
fn weights_are_unbiased() {
    need!(root);
    let target = Target::new();
    let mut shim = target.try_load().unwrap();
    for (interval, count, size) in [(64, 2_000_000, 1), (4096, 2_000_000, 64), (4096, 50_000, 4096), (64, 1000, 9999)] {
        shim.arm(every(interval)).unwrap();
        let seen = target.count(&shim, &format!("churn {count} {size}"));
        assert_near(seen.weight, count * size);
        assert_near(seen.samples, (count as f64 * -(-(size as f64) / interval as f64).exp_m1()) as u64);
        assert_eq!(seen.freed, seen.samples);
    }
}

#[test]
fn every_thread_is_exact_at_once_after_a_long_gap() {
    need!(root);
    let target = Target::new();
    let mut shim = target.armed(every(1 << 40));
    target.run("hire 8");
    target.run("crew_churn 10 100");
    shim.arm(EXACT).unwrap();
    assert_eq!(target.count(&shim, "crew_churn 10 100"), Counters { samples: 80, weight: 8000, freed: 80, kept: 0 });
}

#[test]
fn threads_beyond_the_table_are_sampled_too() {
    need!(root);
    let target = Target::new();
    let mut shim = target.armed(EXACT);
    target.run("hire 4500");
    assert_eq!(target.count(&shim, "crew_churn 2 100").weight, 4500 * 200);
    shim.arm(every(1000)).unwrap();
    assert_near(target.count(&shim, "crew_churn 100 100").weight, 4500 * 100 * 100);
}

#[test]
fn a_failed_realloc_keeps_its_block_and_errno() {
    need!(root);
    let target = Target::new();
    let shim = target.armed(EXACT);
    assert_eq!(target.count(&shim, "fail"), Counters { samples: 2, weight: 100, freed: 4, kept: 2 });
}

#[test]
fn small_allocations_can_be_left_out() {
    need!(root);
    let target = Target::new();
    let shim = target.armed(Sampling { min_size: 800, ..EXACT });
    assert_eq!(target.count(&shim, "each"), Counters { samples: 2, weight: 1700, freed: 2, kept: 0 });
}

#[test]
fn a_call_within_a_call_counts_once() {
    need!(root);
    let build = Build::target("cc", "");
    let allocator = build.compile("cc", "nesting.so", "-shared -fPIC");
    let target = Target::start(build.command().env("LD_PRELOAD", allocator), build);
    let mut shim = target.armed(EXACT);
    assert_eq!(target.count(&shim, "each"), EACH);
    shim.arm(every(1000)).unwrap();
    assert_near(target.count(&shim, "churn 500000 100").weight, 50_000_000);
}

#[test]
fn only_frees_of_samples_are_reported() {
    need!(root);
    let target = Target::new();
    let mut shim = target.armed(EXACT);
    target.run("hold 100000 24");
    shim.disarm().unwrap();
    assert_eq!(target.count(&shim, "hold 900000 24"), Counters::default());
    let freed = target.count(&shim, "release").freed;
    assert!((100_000..100_100).contains(&freed), "{freed}");
}

#[test]
fn no_free_is_missed_when_the_filter_overflows() {
    need!(root);
    let target = Target::new();
    let shim = target.armed(EXACT);
    target.run("hold 2000000 8");
    assert_eq!(target.count(&shim, "release").freed, 2_000_000);
}

#[test]
fn a_burst_widens_the_interval_and_a_floor_holds_it() {
    need!(root);
    let target = Target::new();
    let mut shim = target.armed(ADAPTIVE);
    // A gigabyte is 128 samples at each interval from 64 bytes to 4 MiB.
    let samples = target.count(&shim, "churn 1000000 1000").samples;
    assert!((15 * 128..19 * 128).contains(&samples), "{samples}");
    shim.arm(ADAPTIVE).unwrap();
    shim.refresh(1 << 40).unwrap();
    assert!(target.count(&shim, "churn 100 1000").samples <= 1);
    shim.refresh(0).unwrap();
    assert!(target.count(&shim, "churn 100 1000").samples >= 98);
}

#[test]
fn a_fixed_interval_ends_unless_it_is_refreshed() {
    need!(root);
    let target = Target::new();
    let mut shim = target.armed(EXACT);
    assert!(target.count(&shim, "churn 5000000 8").samples < 4_200_000);
    assert_eq!(target.count(&shim, "each"), Counters::default());
    shim.refresh(0).unwrap();
    assert_eq!(target.count(&shim, "each"), EACH);
}
