//! What a cgroup is charged for, so that the ledger closes on the two numbers that alerts show: the usage, and
//! Kubernetes' working set.

use memsampler_recording::schema::{CgroupState, Ledger};

/// Less than this outside the process needs no explaining.
const NOTABLE: u64 = 8 << 20;

/// What a cgroup can be charged for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CgroupOwner {
    /// The private memory of its processes.
    Anonymous,
    /// Cached files, mapped or not.
    PageCache,
    /// Files in tmpfs, and shared memory.
    Tmpfs,
    /// The buffers of TCP and UDP sockets. Only version 2 has them in its usage.
    Sockets,
    /// The kernel's other structures.
    Kernel,
    /// Pages of hugetlbfs, where the host has them charged.
    Hugetlb,
    /// The rest: the swap cache, and what the kernel has charged in advance or not yet added to its statistics.
    Other,
}

impl CgroupOwner {
    /// All, in the order in which they are listed.
    pub const ALL: [Self; 7] =
        [Self::Anonymous, Self::PageCache, Self::Tmpfs, Self::Sockets, Self::Kernel, Self::Hugetlb, Self::Other];

    /// As reports name it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Anonymous => "anonymous",
            Self::PageCache => "page-cache",
            Self::Tmpfs => "tmpfs",
            Self::Sockets => "sockets",
            Self::Kernel => "kernel",
            Self::Hugetlb => "hugetlb",
            Self::Other => "other",
        }
    }

    /// Its part of the usage. Only `Other` can be negative, since the kernel's counts are not of one moment.
    pub fn usage(self, group: &CgroupState) -> i64 {
        let sockets = if group.version == 1 { 0 } else { group.sockets };
        signed(match self {
            Self::Anonymous => group.anonymous,
            Self::PageCache => group.page_cache,
            Self::Tmpfs => group.tmpfs,
            Self::Sockets => sockets,
            Self::Kernel => group.kernel.saturating_sub(sockets),
            Self::Hugetlb => group.hugetlb,
            Self::Other => return signed(group.usage) - Self::sum_of_named(|owner| owner.usage(group)),
        })
    }

    /// Its part of the working set.
    pub fn working_set(self, group: &CgroupState) -> i64 {
        match self {
            Self::Anonymous => self.usage(group) - signed(lazy_free(group)),
            Self::PageCache => self.usage(group) - signed(inactive_cache(group)),
            Self::Other => signed(group.working_set()) - Self::sum_of_named(|owner| owner.working_set(group)),
            _ => self.usage(group),
        }
    }

    fn sum_of_named(bytes: impl Fn(Self) -> i64) -> i64 {
        Self::ALL.into_iter().filter(|&owner| owner != Self::Other).map(bytes).sum()
    }
}

/// A size, capped so that sums of sizes from a damaged recording cannot overflow.
fn signed(bytes: u64) -> i64 {
    bytes.min(1 << 56) as i64
}

fn inactive_cache(group: &CgroupState) -> u64 {
    group.inactive_file.min(group.page_cache.saturating_sub(group.active_file.unwrap_or(0)))
}

/// The kernel lists lazily freed pages among the inactive files, though they are anonymous.
fn lazy_free(group: &CgroupState) -> u64 {
    (group.inactive_file - inactive_cache(group)).min(group.anonymous)
}

/// The cached files that the kernel can drop, which locked ones and those of ramfs are not.
pub fn droppable_cache(group: &CgroupState) -> u64 {
    let listed = group.active_file.map_or(u64::MAX, |active| active.saturating_add(group.inactive_file));
    group.page_cache.min(listed)
}

/// The cached files that count in the working set, though the kernel can drop them.
pub fn active_cache(group: &CgroupState) -> u64 {
    droppable_cache(group).saturating_sub(inactive_cache(group))
}

/// The part of the usage that the kernel cannot simply drop. The OOM killer comes when this meets the limit, unless
/// there is swap.
pub fn undroppable(ledger: &Ledger) -> Option<u64> {
    let group = ledger.cgroup.as_ref()?;
    let droppable = [droppable_cache(group), group.reclaimable_kernel, lazy_free(group).max(ledger.lazy_free())];
    Some(droppable.into_iter().fold(group.usage, u64::saturating_sub))
}

/// Whether the process has the group nearly to itself. A cgroup may as well hold a whole login session, or a node.
pub(crate) fn is_nearly_alone(group: &CgroupState) -> bool {
    match &group.own {
        Some(own) => own.processes <= 2 && own.usage >= group.usage / 2,
        None => group.processes <= 2,
    }
}

/// Whether the process's RSS fails to explain the usage of a group that is plausibly its service's.
pub fn needs_breakdown(ledger: &Ledger) -> bool {
    ledger.cgroup.as_ref().is_some_and(|group| {
        let is_of_service = group.limit.is_some() || is_nearly_alone(group);
        is_of_service && group.usage.saturating_sub(ledger.rss) >= NOTABLE.max(group.usage / 10)
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// It has 10 bytes of locked files, and 5 sockets' bytes among the kernel's 25.
    fn sample() -> CgroupState {
        CgroupState {
            version: 2,
            usage: 1000,
            anonymous: 300,
            page_cache: 600,
            active_file: Some(190),
            inactive_file: 400,
            tmpfs: 70,
            kernel: 25,
            sockets: 5,
            reclaimable_kernel: 8,
            ..CgroupState::default()
        }
    }

    #[test]
    fn each_owner_has_its_part_of_both_numbers() {
        let group = sample();
        assert_eq!(CgroupOwner::ALL.map(|owner| owner.usage(&group)), [300, 600, 70, 5, 20, 0, 5]);
        assert_eq!(CgroupOwner::ALL.map(|owner| owner.working_set(&group)), [300, 200, 70, 5, 20, 0, 5]);
        assert_eq!([group.working_set(), active_cache(&group)], [600, 190]);
        assert_eq!(undroppable(&Ledger { cgroup: Some(group), ..Ledger::default() }), Some(1000 - 590 - 8));
    }

    #[test]
    fn lazily_freed_pages_leave_the_working_set_as_anonymous_memory() {
        let group = CgroupState { active_file: Some(200), inactive_file: 400 + 120, ..sample() };
        assert_eq!(CgroupOwner::ALL.map(|owner| owner.working_set(&group)), [180, 200, 70, 5, 20, 0, 5]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn the_owners_close_whatever_the_kernel_says(version in 1..=2u32, sizes in prop::array::uniform8(0..1u64 << 40)) {
            let [usage, anonymous, page_cache, inactive_file, active_file, tmpfs, kernel, sockets] = sizes;
            let active_file = Some(active_file);
            let group =
                CgroupState { version, usage, anonymous, page_cache, inactive_file, active_file, tmpfs, kernel, sockets, ..sample() };
            let sum = |part: fn(CgroupOwner, &CgroupState) -> i64| CgroupOwner::ALL.iter().map(|&owner| part(owner, &group)).sum::<i64>();
            prop_assert_eq!(sum(CgroupOwner::usage), usage as i64);
            prop_assert_eq!(sum(CgroupOwner::working_set), usage.saturating_sub(inactive_file) as i64);
        }
    }
}
