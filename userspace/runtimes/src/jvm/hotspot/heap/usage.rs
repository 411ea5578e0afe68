//! The used and the committed bytes of each space, as the memory MXBeans give them.

use memsampler_facts::heaps::Space;

use crate::jvm::hotspot::heap::collector::{self, Collector, ContiguousSpace};
use crate::jvm::hotspot::heap::jvm::Jvm;
use crate::jvm::hotspot::heap::zgc::ZHeap;

pub(super) const EDEN: &str = "eden";
const SURVIVOR: &str = "survivor";
const OLD: &str = "old";
const WHOLE: &str = "heap";

/// No machine has more.
const MAX_BYTES: u64 = 1 << 48;

pub(super) fn spaces(jvm: Jvm<'_>, collector: Collector) -> Option<Vec<Space>> {
    match collector {
        Collector::G1 => [EDEN, SURVIVOR, OLD].into_iter().map(|name| of_g1(jvm, name)).collect(),
        Collector::Parallel | Collector::Serial => {
            let [eden, from, to, old] = collector::generations(jvm, collector)?;
            Some(vec![sum(EDEN, &[eden])?, sum(SURVIVOR, &[from, to])?, sum(OLD, &[old])?])
        }
        Collector::Epsilon => Some(vec![sum(WHOLE, &[collector::epsilon_space(jvm)?])?]),
        Collector::Shenandoah => Some(vec![of_shenandoah(jvm)?]),
        Collector::Z { is_generational } => {
            let (used, committed) = ZHeap::find(jvm, is_generational)?.usage(jvm)?;
            Some(vec![space(WHOLE, used, committed)?])
        }
    }
}

fn space(name: &str, used: u64, committed: u64) -> Option<Space> {
    let free = committed.checked_sub(used).filter(|_| committed < MAX_BYTES)?;
    Some(Space { name: name.to_owned(), used, free, pinned: None })
}

fn sum(name: &str, parts: &[ContiguousSpace]) -> Option<Space> {
    let used = parts.iter().map(|part| part.objects.end - part.objects.start).fold(0, u64::saturating_add);
    let committed = parts.iter().map(|part| part.end - part.objects.start).fold(0, u64::saturating_add);
    space(name, used, committed)
}

fn of_g1(jvm: Jvm<'_>, name: &str) -> Option<Space> {
    let monitor = collector::g1_monitor(jvm)?;
    let field = |what: &str| {
        let read = |infix: &&str| jvm.word(monitor, &format!("G1MonitoringSupport::_{name}{infix}_{what}"));
        ["_space", "_gen", ""].iter().find_map(read)
    };
    space(name, field("used")?, field("committed")?)
}

fn of_shenandoah(jvm: Jvm<'_>) -> Option<Space> {
    let heap = jvm.heap()?;
    let used = match jvm.pointer(heap, "ShenandoahHeap::_global_generation") {
        Some(generation) => jvm.word(generation, "ShenandoahGeneration::_used")?,
        None => jvm.word(heap, "ShenandoahHeap::_used")?,
    };
    space(WHOLE, used, jvm.word(heap, "ShenandoahHeap::_committed")?)
}
