//! Which collector a JVM has, how often it has run, and the spaces of those that keep each in one piece.

use memsampler_facts::AddrRange;

use crate::jvm::hotspot::heap::jvm::Jvm;
use crate::jvm::hotspot::memory::Memory;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Collector {
    G1,
    Parallel,
    Serial,
    Epsilon,
    Shenandoah,
    Z { is_generational: bool },
}

impl Collector {
    pub fn of(jvm: Jvm<'_>) -> Option<Self> {
        // JDK 21 to 23 have both kinds of ZGC, and later ones only the generational kind.
        let is_generational = jvm.is_on("ZGenerational") || jvm.description.release >= 24;
        let collectors = [
            ("UseG1GC", Self::G1),
            ("UseParallelGC", Self::Parallel),
            ("UseSerialGC", Self::Serial),
            ("UseEpsilonGC", Self::Epsilon),
            ("UseShenandoahGC", Self::Shenandoah),
            ("UseZGC", Self::Z { is_generational }),
        ];
        collectors.into_iter().find(|(flag, _)| jvm.is_on(flag)).map(|(_, collector)| collector)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::G1 => "G1",
            Self::Parallel => "Parallel",
            Self::Serial => "Serial",
            Self::Epsilon => "Epsilon",
            Self::Shenandoah => "Shenandoah",
            Self::Z { .. } => "ZGC",
        }
    }

    /// Whether it moves objects while the program runs.
    pub fn is_concurrent(self) -> bool {
        matches!(self, Self::Shenandoah | Self::Z { .. })
    }
}

/// The collections that have begun.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Collections {
    pub all: u64,
    pub full: u64,
    /// Whether the program is paused for one.
    pub is_paused: bool,
}

impl Collections {
    pub fn read(jvm: Jvm<'_>) -> Option<Self> {
        let heap = jvm.heap()?;
        let counts = jvm.member(heap, "CollectedHeap::_total_collections")?;
        let all = jvm.memory.count(counts, 0)?;
        // `_total_full_collections` is not exported, but has always been the next field.
        let full = jvm.memory.count(counts, 4)?;
        let active = jvm.tables.at_either("CollectedHeap::_is_stw_gc_active", "CollectedHeap::_is_gc_active")?;
        Some(Self { all, full: full.min(all), is_paused: jvm.memory.flag(heap, active)? })
    }
}

/// A range that is filled with objects from its start.
#[derive(Debug, Clone)]
pub(super) struct ContiguousSpace {
    pub objects: AddrRange,
    pub end: u64,
}

impl ContiguousSpace {
    fn read(jvm: Jvm<'_>, space: u64, types: &[&str]) -> Option<Self> {
        let field = |name: &str| types.iter().find_map(|owner| jvm.word(space, &format!("{owner}::{name}")));
        let objects = field("_bottom")?..field("_top")?;
        let end = field("_end")?;
        (objects.start <= objects.end && objects.end <= end).then_some(Self { objects, end })
    }
}

/// Eden, the two survivor spaces and the old generation of the parallel or the serial collector.
pub(super) fn generations(jvm: Jvm<'_>, collector: Collector) -> Option<[ContiguousSpace; 4]> {
    let (young, young_type, old, types) = if collector == Collector::Parallel {
        let young = jvm.global("ParallelScavengeHeap::_young_gen")?;
        let old = jvm.pointer(jvm.global("ParallelScavengeHeap::_old_gen")?, "PSOldGen::_object_space")?;
        (young, "PSYoungGen", old, ["MutableSpace", "ImmutableSpace"])
    } else {
        let young = jvm.pointer(jvm.heap()?, jvm.any(&["SerialHeap::_young_gen", "GenCollectedHeap::_young_gen"])?)?;
        let old = jvm.pointer(jvm.heap()?, jvm.any(&["SerialHeap::_old_gen", "GenCollectedHeap::_old_gen"])?)?;
        (young, "DefNewGeneration", jvm.pointer(old, "TenuredGeneration::_the_space")?, ["ContiguousSpace", "Space"])
    };
    let space = |name: &str| ContiguousSpace::read(jvm, jvm.pointer(young, &format!("{young_type}::{name}"))?, &types);
    Some([space("_eden_space")?, space("_from_space")?, space("_to_space")?, ContiguousSpace::read(jvm, old, &types)?])
}

/// The only space of the collector that never collects.
pub(super) fn epsilon_space(jvm: Jvm<'_>) -> Option<ContiguousSpace> {
    ContiguousSpace::read(jvm, jvm.pointer(jvm.heap()?, "EpsilonHeap::_space")?, &["ContiguousSpace", "Space"])
}

/// G1's `G1MonitoringSupport`.
pub(super) fn g1_monitor(jvm: Jvm<'_>) -> Option<u64> {
    jvm.pointer(jvm.heap()?, jvm.any(&["G1CollectedHeap::_monitoring_support", "G1CollectedHeap::_g1mm"])?)
}
