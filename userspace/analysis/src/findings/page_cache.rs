//! `page-cache`: the cgroup is charged for files.
//!
//! Two judges differ on cached files. The OOM killer comes only after the kernel has dropped them. Kubernetes leaves only
//! the inactive ones out of the working set, by which it evicts. Files in tmpfs count with both.

use memsampler_facts::units::size;
use memsampler_recording::schema::{CgroupState, Ledger, Owner};

use super::cgroup_charge::Charge;
use super::evidence::Evidence;
use super::finding::{Finding, Kind};
use crate::cgroup;
use crate::view::View;

const TMPFS_ADVICE: &str = "Delete what the program leaves in /dev/shm, in /tmp if that is a tmpfs, and in \
                            memory-backed volumes, or write it to a disk. A deleted file stays until it is closed, and \
                            a restart of the process frees no file that has a name.";
const INACTIVE_ADVICE: &str = "Alert on the working set or on anonymous memory, and not on the cgroup's usage.";
const ACTIVE_ADVICE: &str = "For the danger of an OOM kill, alert on anonymous memory and tmpfs. Against eviction, \
                             raise the pod's memory request to its working set, or set its limit equal to the request, \
                             so that the kernel trims the cache.";
const SHRINK_ADVICE: &str =
    "To keep the cache small, rotate logs, or call posix_fadvise(DONTNEED) on files that are read or written once.";

pub(super) fn find(evidence: &Evidence<'_>, _: &[Finding]) -> Vec<Finding> {
    in_tmpfs(evidence.view).into_iter().chain(cached(evidence.view)).collect()
}

/// The kernel does not say how the mapped pages divide between tmpfs and other files, so the process's own files are
/// taken for the latter.
fn mapped_tmpfs(ledger: &Ledger, group: &CgroupState) -> u64 {
    let files = ledger.holding(Owner::Files).resident.min(group.page_cache);
    group.mapped.saturating_sub(files).min(group.tmpfs)
}

fn unmapped_tmpfs(ledger: &Ledger, group: &CgroupState) -> u64 {
    group.tmpfs - mapped_tmpfs(ledger, group)
}

fn unmapped_cache(ledger: &Ledger, group: &CgroupState) -> u64 {
    cgroup::droppable_cache(group).saturating_sub(group.mapped - mapped_tmpfs(ledger, group))
}

fn in_tmpfs(view: &View<'_>) -> Option<Finding> {
    let charge = Charge::kept(view, unmapped_tmpfs)?;
    let summary = format!(
        "{} {} is files in tmpfs or shared memory. The kernel cannot drop them, so they count for the OOM killer and \
         in the working set.",
        charge.contrast(),
        size(charge.group.tmpfs)
    );
    Some(charge.finding(Kind::PageCache, summary, TMPFS_ADVICE))
}

fn cached(view: &View<'_>) -> Option<Finding> {
    let charge = Charge::cached(view, unmapped_cache)?;
    let group = charge.group;
    let cache = cgroup::droppable_cache(group);
    // Where the files are the smaller part, something else in the group may well be leaking.
    let verdict = if cache >= group.usage / 2 { "This is no leak." } else { "Cached files explain only a part." };
    let mut summary = format!(
        "{verdict} {} {} is cached files, which the kernel drops before it kills anything.",
        charge.contrast(),
        size(cache)
    );
    if group.dirty >= cache / 4 {
        summary +=
            &format!(" {} must be written out first, which holds the process up at its limit.", size(group.dirty));
    }
    let active = cgroup::active_cache(group);
    let working_set = size(group.working_set());
    let advice = if active >= group.working_set() / 4 {
        summary += &format!(
            " But {} of them is in recent use, and so in the working set of {working_set}, by which Kubernetes evicts \
             pods from a full node.",
            size(active)
        );
        ACTIVE_ADVICE
    } else {
        summary += &format!(" Kubernetes leaves most of them out of the working set, which is {working_set}.");
        INACTIVE_ADVICE
    };
    Some(charge.finding(Kind::PageCache, summary, &format!("{advice} {SHRINK_ADVICE}")))
}

#[cfg(test)]
mod tests {
    use memsampler_facts::ledger::OwnCgroup;

    use super::*;
    use crate::findings::finding::MIB;
    use crate::synthetic::*;

    fn cache(active: u64) -> CgroupState {
        CgroupState {
            usage: 600 << 20,
            page_cache: 500 << 20,
            active_file: Some(active),
            inactive_file: (500 << 20) - active,
            processes: 1,
            ..CgroupState::default()
        }
    }

    fn in_group(group: CgroupState) -> Synthetic {
        Synthetic::new("").census(|ledger, _| ledger.cgroup = Some(group.clone()))
    }

    #[test]
    fn an_inactive_cache_harms_nobody() {
        let found = in_group(cache(0)).expect(Kind::PageCache, 500 * MIB, None);
        assert!(found.summary.ends_with("out of the working set, which is 100 MiB."), "{}", found.summary);
        assert!(found.advice.starts_with(INACTIVE_ADVICE));
    }

    #[test]
    fn an_active_cache_can_get_the_pod_evicted() {
        let found = in_group(cache(400 << 20)).expect(Kind::PageCache, 500 * MIB, None);
        assert!(found.summary.contains("400 MiB of them is in recent use, and so in the working set of 500 MiB"));
        assert!(found.advice.starts_with(ACTIVE_ADVICE));
    }

    #[test]
    fn a_cache_beside_larger_neighbours_does_not_clear_them() {
        let summary = |usage| in_group(CgroupState { usage, ..cache(0) }).findings().remove(0).summary;
        assert!(summary(600 << 20).starts_with("This is no leak.") && !summary(2000 << 20).contains("no leak"));
    }

    #[test]
    fn locked_files_are_not_called_droppable() {
        assert_eq!(in_group(CgroupState { inactive_file: 0, ..cache(0) }).kinds(), []);
    }

    #[test]
    fn a_cache_that_others_filled_is_healthy() {
        assert_eq!(in_group(CgroupState { processes: 40, ..cache(0) }).kinds(), []);
        let own = Some(OwnCgroup { usage: 10 << 20, processes: 1, ..OwnCgroup::default() });
        assert_eq!(in_group(CgroupState { processes: 0, own, ..cache(0) }).kinds(), []);
    }

    #[test]
    fn growing_tmpfs_is_not_hidden_by_a_larger_cache() {
        let recording = Synthetic::new("").census(|ledger, second| {
            let tmpfs = (second * MIB / 2) as u64;
            let group = cache(0);
            ledger.cgroup = Some(CgroupState { tmpfs, usage: group.usage + tmpfs, limit: Some(740 << 20), ..group });
        });
        let found = recording.findings().into_iter().find(|finding| finding.rate.is_some()).unwrap();
        assert_eq!((found.bytes, found.rate), (40 * MIB, Some(MIB as f64 / 2.0)));
        assert!(found.summary.ends_with("the cgroup's limit is 20 min away."), "{}", found.summary);
    }
}
