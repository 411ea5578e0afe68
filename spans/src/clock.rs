//! The cheapest way to the time on `CLOCK_MONOTONIC`.

#[cfg(target_arch = "x86_64")]
mod counter;

#[cfg(not(target_arch = "x86_64"))]
pub(crate) use crate::system::read_clock as now;
#[cfg(target_arch = "x86_64")]
pub(crate) use counter::now;
