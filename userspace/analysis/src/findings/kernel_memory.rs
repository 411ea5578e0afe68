//! `kernel-memory`: the cgroup is charged for sockets, or for the kernel's other structures.

use memsampler_facts::units::size;

use super::cgroup_charge::Charge;
use super::evidence::Evidence;
use super::finding::{Finding, Kind};
use crate::cgroup::CgroupOwner;
use crate::view::View;

const SOCKET_ADVICE: &str = "Find the connections with full queues by `ss -tmp` in the process's network namespace. \
                             Read or close them, or bound their number and their SO_SNDBUF and SO_RCVBUF.";
const NAMES_ADVICE: &str = "Look for code that creates many files, or looks up many names that do not exist. A memory \
                            limit makes the kernel trim these caches.";
const KERNEL_ADVICE: &str = "Look in /proc/PID/fd for pipes and Unix sockets that nobody reads and for files that are \
                             never closed, and at the number of threads and of unreaped children.";

pub(super) fn find(evidence: &Evidence<'_>, _: &[Finding]) -> Vec<Finding> {
    sockets(evidence.view).into_iter().chain(structures(evidence.view)).collect()
}

fn sockets(view: &View<'_>) -> Option<Finding> {
    let charge = Charge::kept(view, |_, group| CgroupOwner::Sockets.usage(group) as u64)?;
    let summary = format!(
        "{} {} is data that waits in sockets, which counts for the OOM killer and in the working set.",
        charge.contrast(),
        size(charge.bytes)
    );
    Some(charge.finding(Kind::KernelMemory, summary, SOCKET_ADVICE))
}

fn structures(view: &View<'_>) -> Option<Finding> {
    let mut charge = Charge::kept(view, |_, group| CgroupOwner::Kernel.usage(group) as u64)?;
    let group = charge.group;
    let start = format!("{} {} is the kernel's own structures", charge.contrast(), size(charge.bytes));
    let (summary, advice) = if group.reclaimable_kernel >= charge.bytes as u64 / 2 {
        // Their growth ends at the limit, and does no harm there.
        charge.growth = None;
        let summary = format!(
            "This is no leak. {start}, {} of them caches of names and inodes. The kernel drops those before it kills \
             anything, but they count in the working set, by which Kubernetes evicts pods from a full node.",
            size(group.reclaimable_kernel)
        );
        (summary, NAMES_ADVICE.to_owned())
    } else if group.version == 1 {
        let summary = format!(
            "{start}, which count in the working set. A version 1 cgroup does not tell how much of that is caches, \
             which the kernel would drop at the limit."
        );
        (summary, format!("{KERNEL_ADVICE} If those are few, it is cached names. {NAMES_ADVICE}"))
    } else {
        (format!("{start}, which count for the OOM killer and in the working set."), KERNEL_ADVICE.to_owned())
    };
    Some(charge.finding(Kind::KernelMemory, summary, &advice))
}

#[cfg(test)]
mod tests {
    use memsampler_recording::schema::CgroupState;

    use super::*;
    use crate::findings::finding::MIB;
    use crate::synthetic::*;

    /// The kernel's memory grows by 1 MiB a second, in a group with a limit of 200 MiB.
    fn growing(change: impl Fn(&mut CgroupState)) -> Synthetic {
        Synthetic::new("").census(|ledger, second| {
            let kernel = (second * MIB) as u64;
            let limit = Some(200 << 20);
            let mut group =
                CgroupState { version: 2, usage: kernel, kernel, limit, processes: 1, ..Default::default() };
            change(&mut group);
            ledger.cgroup = Some(group);
        })
    }

    #[test]
    fn sockets_that_fill_lead_to_the_limit() {
        let found = growing(|group| group.sockets = group.kernel).expect(Kind::KernelMemory, 80 * MIB, None);
        assert_eq!(found.advice, SOCKET_ADVICE);
        assert!(found.summary.ends_with("the cgroup's limit is 2 min away."), "{}", found.summary);
    }

    #[test]
    fn cached_names_do_not() {
        let found = growing(|group| group.reclaimable_kernel = group.kernel).expect(Kind::KernelMemory, 80 * MIB, None);
        assert!(found.summary.starts_with("This is no leak.") && found.rate.is_none(), "{}", found.summary);
    }

    #[test]
    fn among_many_processes_it_counts_only_if_it_threatens_their_limit() {
        assert_eq!(growing(|group| group.processes = 9).kinds(), [Kind::KernelMemory]);
        let with_limit = |limit| {
            growing(|group| {
                group.processes = 9;
                group.limit = Some(limit);
            })
        };
        assert_eq!(with_limit(1 << 30).kinds(), [Kind::KernelMemory]);
        let headline = with_limit(8 << 30).assess().headline;
        assert!(headline.starts_with("Healthy") && headline.contains("2.3 h to the cgroup's limit"), "{headline}");
    }
}
