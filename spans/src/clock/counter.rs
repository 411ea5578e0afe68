//! The time on `CLOCK_MONOTONIC`, to a few tenths of a microsecond. The processor's counter costs half as much to read
//! as the clock, so a thread that records often reads the clock only now and then.

use std::cell::Cell;

use crate::system::{read_clock, read_counter};

/// A reading of the clock serves for this many ticks of the counter, which is about 0.2 ms.
const ANCHOR_TICKS: u64 = 1 << 19;
/// A reading that took longer than this was interrupted.
const READING_TICKS: u64 = 1024;

/// A reading of the clock and of the counter.
#[derive(Clone, Copy)]
struct Anchor {
    time: u64,
    ticks: u64,
    /// The nanoseconds in a tick, as a fraction of 2^32. It is 0 until two measurements in a row agree.
    scale: u64,
    measured_scale: u64,
}

thread_local! {
    static ANCHOR: Cell<Anchor> = const { Cell::new(Anchor { time: 0, ticks: 0, scale: 0, measured_scale: 0 }) };
}

#[inline]
pub(crate) fn now() -> u64 {
    let anchor = ANCHOR.get();
    let ticks = read_counter();
    let elapsed = ticks.wrapping_sub(anchor.ticks);
    if elapsed < ANCHOR_TICKS && anchor.scale != 0 {
        anchor.time + (elapsed.wrapping_mul(anchor.scale) >> 32)
    } else {
        move_anchor(ticks)
    }
}

#[inline(never)]
fn move_anchor(ticks: u64) -> u64 {
    let old = ANCHOR.get();
    let time = read_clock();
    let elapsed = ticks.wrapping_sub(old.ticks);
    if elapsed < ANCHOR_TICKS {
        return time;
    }
    // Spans that are far apart gain nothing from an anchor.
    let is_usable = elapsed < 2 * ANCHOR_TICKS && read_counter().wrapping_sub(ticks) < READING_TICKS;
    let measured_scale = if is_usable { (time.wrapping_sub(old.time) << 32) / elapsed } else { 0 };
    let is_confirmed = measured_scale.abs_diff(old.measured_scale) < measured_scale / 1024;
    ANCHOR.set(Anchor { time, ticks, scale: if is_confirmed { measured_scale } else { 0 }, measured_scale });
    time
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_time_lies_between_two_readings_of_the_clock() {
        const TOLERANCE: u64 = 2000;
        for _ in 0..300_000 {
            let before = read_clock();
            let time = now();
            let after = read_clock();
            assert!(time + TOLERANCE >= before && time <= after + TOLERANCE, "{before} {time} {after}");
        }
    }
}
