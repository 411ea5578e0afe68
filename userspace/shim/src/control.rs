//! The control block of a loaded shim. `library/control.h` is the other side.

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::mem::offset_of;
use std::time::{Duration, Instant};

use bytemuck::{Pod, Zeroable};

use crate::layout;
use crate::memory::Memory;

const VERSION: u64 = 1;
const DISARMED: u64 = u64::MAX;
/// The time constant with which samples stop counting as pressure.
const FADE: Duration = Duration::from_secs(2);
/// More pressure than this would not widen the interval further, and would only delay its narrowing.
const MAX_PRESSURE: u64 = 31 << 7;

/// One address for each of [`crate::FUNCTIONS`], or 0 where the target has no such function.
pub(crate) type Addresses = [u64; layout::NAMES.len()];

/// The mean number of bytes between samples.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Interval {
    /// This many, up to 1 TiB. 0 takes every allocation.
    Fixed(u64),
    /// From 64 bytes, doubling with every 128 recent samples.
    Adaptive,
}

/// Which allocations become samples.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Sampling {
    /// The mean gap between samples.
    pub interval: Interval,
    /// Smaller allocations are never sampled.
    pub min_size: u64,
}

/// What the shim has passed to its probe sites since it was first loaded, whether or not they were probed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Counters {
    /// Calls of `memsampler_allocated`.
    pub samples: u64,
    /// The sum of their weights.
    pub weight: u64,
    /// Calls of `memsampler_freed`.
    pub freed: u64,
    /// Calls of `memsampler_kept`.
    pub kept: u64,
}

#[repr(C)]
struct Block {
    version: u64,
    min_size: u64,
    salt: u64,
    session: u64,
    is_adaptive: u64,
    interval: u64,
    faded_samples: u64,
    real: Addresses,
}

const _: () = assert!(size_of::<Block>() as u64 == layout::CONTROL.end - layout::CONTROL.start);
const _: () = assert!(size_of::<Counters>() as u64 == layout::COUNTERS.end - layout::COUNTERS.start);

pub(crate) struct Control {
    base: u64,
    interval: Interval,
    faded_samples: u64,
    refreshed_at: Instant,
}

impl Control {
    pub fn new(base: u64) -> Self {
        Self { base, interval: Interval::Adaptive, faded_samples: 0, refreshed_at: Instant::now() }
    }

    pub fn is_initialized(memory: &Memory, base: u64) -> bool {
        memory.read(Self::new(base).field(offset_of!(Block, version))).is_ok_and(|version: u64| version == VERSION)
    }

    /// Where the wrappers forward to, if an earlier memsampler has said so.
    pub fn real_functions(&self, memory: &Memory) -> Option<Addresses> {
        memory.read(self.field(offset_of!(Block, real))).ok().filter(|_| Self::is_initialized(memory, self.base))
    }

    /// Tells the wrappers where to forward to. No call may be able to reach this copy yet.
    pub fn initialize(&self, memory: &Memory, real: &Addresses) -> io::Result<()> {
        memory.write(self.field(offset_of!(Block, real)), real)?;
        self.set(memory, offset_of!(Block, version), VERSION)
    }

    /// Forgets the samples of an earlier memsampler, without touching pages that it never used.
    pub fn clear_filter(&self, memory: &Memory) -> io::Result<()> {
        const PAGE: u64 = 4096;
        let mut address = self.base + layout::FILTER.start;
        let end = self.base + layout::FILTER.end;
        while address < end {
            let size = ((address + 1).next_multiple_of(PAGE).min(end) - address) as usize;
            if !memory.is_untouched(address) && memory.read_array::<u8>(address, size)?.iter().any(|&byte| byte != 0) {
                memory.write(address, &[0u8; PAGE as usize][..size])?;
            }
            address += size as u64;
        }
        Ok(())
    }

    pub fn counters(&self, memory: &Memory) -> io::Result<Counters> {
        memory.read(self.base + layout::COUNTERS.start)
    }

    pub fn arm(&mut self, memory: &Memory, sampling: Sampling) -> io::Result<()> {
        self.disarm(memory)?;
        self.faded_samples = self.counters(memory)?.samples;
        self.interval = sampling.interval;
        self.refreshed_at = Instant::now();
        self.set(memory, offset_of!(Block, is_adaptive), (self.interval == Interval::Adaptive).into())?;
        self.set(memory, offset_of!(Block, session), random())?;
        self.publish(memory, 0)?;
        self.set(memory, offset_of!(Block, min_size), sampling.min_size)
    }

    pub fn disarm(&self, memory: &Memory) -> io::Result<()> {
        self.set(memory, offset_of!(Block, min_size), DISARMED)
    }

    pub fn refresh(&mut self, memory: &Memory, floor: u64) -> io::Result<()> {
        let samples = self.counters(memory)?.samples;
        let elapsed = std::mem::replace(&mut self.refreshed_at, Instant::now()).elapsed();
        let pressure = match self.interval {
            Interval::Adaptive => faded(samples.saturating_sub(self.faded_samples), elapsed),
            Interval::Fixed(_) => 0,
        };
        self.faded_samples = samples - pressure;
        self.publish(memory, floor)
    }

    /// Writes the sampling interval. The new salt comes last, and makes every thread draw the gap to its next sample
    /// again.
    fn publish(&self, memory: &Memory, floor: u64) -> io::Result<()> {
        let interval = if let Interval::Fixed(bytes) = self.interval { bytes } else { floor };
        self.set(memory, offset_of!(Block, interval), interval)?;
        self.set(memory, offset_of!(Block, faded_samples), self.faded_samples)?;
        self.set(memory, offset_of!(Block, salt), random())
    }

    fn set(&self, memory: &Memory, offset: usize, value: u64) -> io::Result<()> {
        memory.write(self.field(offset), &[value])
    }

    fn field(&self, offset: usize) -> u64 {
        self.base + layout::CONTROL.start + offset as u64
    }
}

fn faded(pressure: u64, elapsed: Duration) -> u64 {
    (pressure.min(MAX_PRESSURE) as f64 * (-elapsed.div_duration_f64(FADE)).exp()) as u64
}

pub(crate) fn random() -> u64 {
    RandomState::new().hash_one(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pressure_fades_with_its_time_constant() {
        assert_eq!(faded(1000, Duration::ZERO), 1000);
        assert_eq!(faded(1000, FADE), 367);
        assert_eq!(faded(u64::MAX, Duration::ZERO), MAX_PRESSURE);
    }
}
