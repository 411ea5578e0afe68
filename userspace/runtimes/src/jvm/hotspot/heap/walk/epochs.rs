//! Follows the collections that run during a walk.
//!
//! The time between two collections is an epoch. The same young address means another object in each epoch, so after
//! the first the sink gets made-up addresses for young objects.

use std::time::Duration;

use memsampler_facts::AddrRange;
use memsampler_process::CachedMemory;

use crate::jvm::hotspot::heap::collector::{Collections, Collector};
use crate::jvm::hotspot::heap::jvm::Jvm;
use crate::jvm::hotspot::heap::state::StateReader;
use crate::jvm::hotspot::heap::walk::extents::Extents;

/// A walk waits this often for a collection to end, in all.
const MAX_WAITS: u32 = 1000;
const WAIT: Duration = Duration::from_millis(3);
/// No process on x86-64 has memory here, and on arm64 programs are loaded above it.
const MADE_UP: AddrRange = 4 << 45..5 << 45;
/// A young object that was traced in several epochs counts several times. A walk is torn if that could be more than
/// this part of the old objects, and more than this many bytes.
const MAX_REPEATED_PART: u64 = 10;
const MAX_REPEATED_BYTES: u64 = 4 << 20;

pub(super) struct Epochs<'a> {
    jvm: Jvm<'a>,
    collector: Collector,
    state: &'a StateReader,
    first: Collections,
    pub first_extents: Extents,
    current: Collections,
    /// The bytes that were traced in each epoch.
    traced: Vec<u64>,
    waits_left: u32,
    pub has_lost_objects: bool,
}

impl<'a> Epochs<'a> {
    /// Waits for a moment without a collection, if the JVM `is_running`.
    pub fn begin(jvm: Jvm<'a>, collector: Collector, state: &'a StateReader, is_running: bool) -> Option<Self> {
        let mut waits_left = if is_running { MAX_WAITS } else { 0 };
        loop {
            let first = state.collections(jvm)?;
            let extents = read_extents(jvm, collector);
            let is_busy = first.is_paused || extents.as_ref().is_none_or(|extents| extents.is_evacuating);
            let has_lost_objects = is_busy || state.collections(jvm) != Some(first);
            if has_lost_objects && wait(&mut waits_left) {
                continue;
            }
            let first_extents = extents?;
            let traced = vec![0];
            return Some(Self {
                jvm,
                collector,
                state,
                first,
                first_extents,
                current: first,
                traced,
                waits_left,
                has_lost_objects,
            });
        }
    }

    /// Waits for a pause to end, and says whether young objects have moved since the last call.
    pub fn advance(&mut self) -> Option<bool> {
        let mut now = self.state.collections(self.jvm)?;
        while now.is_paused && wait(&mut self.waits_left) {
            now = self.state.collections(self.jvm)?;
        }
        let is_new = std::mem::replace(&mut self.current, now) != now && !self.collector.is_concurrent();
        if is_new {
            self.traced.push(0);
        }
        Some(is_new)
    }

    /// Whether no collection has begun since the last call of [`Self::advance`].
    pub fn is_current(&self) -> bool {
        self.state.collections(self.jvm) == Some(self.current)
    }

    /// Whether a later attempt could do better. A concurrent collector moves objects at any time.
    pub fn can_retry(&self) -> bool {
        self.waits_left > 0 && !self.collector.is_concurrent()
    }

    /// Whether a collection has begun since the walk did.
    pub fn has_collected(&self) -> bool {
        self.state.collections(self.jvm) != Some(self.first)
    }

    pub fn count_traced(&mut self, bytes: u64) {
        if let Some(traced) = self.traced.last_mut() {
            *traced = traced.saturating_add(bytes);
        }
    }

    /// The address that stands for a young object in this epoch.
    pub fn alias(&mut self, heap: &AddrRange, object: u64) -> u64 {
        let Some(later) = (self.traced.len() as u64).checked_sub(2) else { return object };
        let offset = later.saturating_mul(heap.end - heap.start).saturating_add(object.wrapping_sub(heap.start));
        let alias = Some(MADE_UP.start.saturating_add(offset)).filter(|alias| MADE_UP.contains(alias));
        self.has_lost_objects |= alias.is_none();
        alias.unwrap_or(object)
    }

    /// Whether old objects have moved, or young ones moved too often to be followed.
    pub fn is_torn(&self) -> bool {
        let Some(now) = self.state.collections(self.jvm) else { return true };
        let has_cycled = self.collector == Collector::Shenandoah && now.all != self.first.all;
        let has_kept = || read_extents(self.jvm, self.collector).is_some_and(|now| now.has_kept(&self.first_extents));
        self.has_lost_objects || now.full != self.first.full || has_cycled || self.has_repeated_much() || !has_kept()
    }

    fn has_repeated_much(&self) -> bool {
        let old: u64 = self.first_extents.old.iter().map(|range| range.end - range.start).sum();
        let most = self.traced.iter().copied().max().unwrap_or(0);
        let repeated = self.traced.iter().copied().fold(0, u64::saturating_add) - most;
        repeated > MAX_REPEATED_BYTES.max(old / MAX_REPEATED_PART)
    }
}

pub(super) fn read_extents(jvm: Jvm<'_>, collector: Collector) -> Option<Extents> {
    Extents::read(jvm.with(&CachedMemory::new(jvm.memory, u64::MAX)), collector)
}

/// Sleeps, unless the walk has waited long enough.
fn wait(waits_left: &mut u32) -> bool {
    let Some(left) = waits_left.checked_sub(1) else { return false };
    *waits_left = left;
    std::thread::sleep(WAIT);
    true
}
