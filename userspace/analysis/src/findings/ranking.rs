//! The order in which findings are reported.

use std::cmp::Reverse;

use super::finding::{Finding, Kind};

/// Puts the most important first, and a cause before its symptom. Ties keep their order.
pub(crate) fn ranked(found: Vec<Finding>) -> Vec<Finding> {
    let ranks: Vec<_> = found.iter().map(|finding| rank(finding, &found)).collect();
    let mut ranked: Vec<_> = ranks.into_iter().zip(found).collect();
    ranked.sort_by_key(|(rank, _)| *rank);
    ranked.into_iter().map(|(_, finding)| finding).collect()
}

/// A finding weighs as much as its heaviest symptom. Among equals, the one with fewer causes comes first.
fn rank(finding: &Finding, all: &[Finding]) -> (Reverse<i64>, usize) {
    let symptoms = all.iter().filter(|other| explains(finding, other));
    let causes = all.iter().filter(|other| explains(other, finding)).count();
    (Reverse(symptoms.map(weight).fold(weight(finding), i64::max)), causes)
}

/// Whether `symptom` may be no more than an effect of `cause`.
fn explains(cause: &Finding, symptom: &Finding) -> bool {
    use Kind::*;
    match (cause.kind, symptom.kind) {
        (FinalizerBlocked, _) => symptom.kind != FinalizerBlocked,
        (CodeGrowth | ThreadGrowth, MapCount) | (ThreadGrowth, KernelMemory) => true,
        (CodeGrowth | ThreadGrowth, ManagedLeak | GcNotRun) => symptom.bytes <= cause.bytes.saturating_mul(10),
        (FinalizerBacklog, GcNotRun | AllocatorRetention) | (ManagedLeak, GcFragmentation | GcRetention) => true,
        (NativeLeak | AllocatorRetention, MapCount) | (GcFragmentation, GcRetention) => true,
        // What grows is more pressing than what is merely kept, unless it is tiny beside that.
        (NativeLeak | ManagedLeak, AllocatorRetention | GcRetention | PageCache) => {
            cause.rate.is_some() && symptom.bytes <= cause.bytes.saturating_mul(20)
        }
        _ => false,
    }
}

fn weight(finding: &Finding) -> i64 {
    match finding.kind {
        // Every other finding is a reason for this one.
        Kind::HighMemoryLoad => -1,
        // It takes no bytes, and crashes the process all the same.
        Kind::MapCount => i64::MAX / 2,
        _ => finding.bytes,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::findings::finding::MIB;
    use crate::synthetic::*;

    #[test]
    fn a_cause_comes_before_its_larger_symptom() {
        let recording = Synthetic::new(".NET 8.0.15")
            .census(|ledger, second| {
                ledger.threads = 10 + second as u32;
                hold(ledger, Owner::ThreadStacks, second * MIB);
                hold(ledger, Owner::GcHeap, 4 * second * MIB);
                hold(ledger, Owner::SharedMemory, 2 * second * MIB);
            })
            .collections(&[], |_, _| {});
        assert_eq!(recording.kinds(), [Kind::ThreadGrowth, Kind::GcNotRun, Kind::NativeLeak]);
    }
}
