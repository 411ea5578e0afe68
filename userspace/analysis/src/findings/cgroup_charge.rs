//! What the rules about memory outside every process have in common.

use memsampler_facts::SECOND;
use memsampler_facts::units::size;
use memsampler_recording::schema::{CgroupState, Ledger};

use super::finding::{Confidence, Finding, Kind, MIB, outlook};
use super::growth::Growth;
use super::series::{self, Point, signed};
use crate::cgroup;
use crate::view::View;

/// The least size that counts, and the least growth.
const SMALLEST: i64 = 64 * MIB;
const SMALLEST_GROWTH: i64 = 16 * MIB;
/// Growth that reaches the limit within this time concerns every process in the group.
const SOON: u64 = 3600 * SECOND;

/// Something in no process's RSS that the cgroup is charged for, and that is worth a finding.
pub(super) struct Charge<'a> {
    view: &'a View<'a>,
    pub(super) group: &'a CgroupState,
    last: &'a Ledger,
    pub(super) bytes: i64,
    /// Its growth, if that goes on.
    pub(super) growth: Option<Growth>,
}

impl<'a> Charge<'a> {
    /// For memory that stays until somebody frees it. `bytes_of` gives its size.
    pub(super) fn kept(view: &'a View<'a>, bytes_of: impl Fn(&Ledger, &CgroupState) -> u64) -> Option<Self> {
        let (last, group, sizes) = sizes(view, bytes_of)?;
        let bytes = sizes.last()?.1;
        let nears_limit = group.own.is_none() && group.limit.is_some_and(|limit| bytes >= signed(limit) / 4);
        // A leak in the process drags page tables along.
        let own_growth = series::change_since(&series::of_ledgers(view, |ledger| Some(ledger.rss)), view.from);
        let growth = Growth::lasting(&sizes).filter(|growth| growth.amount >= SMALLEST_GROWTH.max(own_growth / 4));
        let is_large = bytes >= SMALLEST && (bytes >= signed(last.needed_rss()) || nears_limit);
        let time_left = growth.and_then(|growth| view.time_to_limit(growth.rate()));
        let fills_soon = group.own.is_none() && time_left.is_some_and(|time| time <= SOON);
        let is_its_matter = nears_limit || fills_soon || cgroup::is_nearly_alone(group);
        (is_its_matter && (is_large || growth.is_some())).then_some(Self { view, group, last, bytes, growth })
    }

    /// For cached files: all, or else what the range added, if that is large and this process can have read or written
    /// it.
    pub(super) fn cached(view: &'a View<'a>, bytes_of: impl Fn(&Ledger, &CgroupState) -> u64) -> Option<Self> {
        let (last, group, sizes) = sizes(view, bytes_of)?;
        let if_own = |bytes: i64, transferred: u64| {
            let is_large = bytes >= SMALLEST.max(signed(last.needed_rss()));
            (is_large && (signed(transferred) >= bytes / 2 || cgroup::is_nearly_alone(group))).then_some(bytes)
        };
        let all = sizes.last()?.1;
        let transferred_in_range = last.transferred.saturating_sub(view.ledgers().first()?.transferred);
        let bytes = if_own(all, last.transferred).or(if_own(all - sizes.first()?.1, transferred_in_range))?;
        Some(Self { view, group, last, bytes, growth: None })
    }

    /// A sentence that sets the group against the process.
    pub(super) fn contrast(&self) -> String {
        format!("The cgroup is charged {}, and the process holds {}.", size(self.group.usage), size(self.last.rss))
    }

    /// The finding, with the growth and the time left after `summary`.
    pub(super) fn finding(&self, kind: Kind, summary: String, advice: &str) -> Finding {
        let view = self.view;
        let finding = match self.growth {
            Some(growth) => {
                let summary = format!("{summary} That grew by {}.{}", growth.describe(), outlook(view, growth, false));
                Finding { bytes: self.bytes, ..Finding::growing(kind, view, growth, summary, advice) }
            }
            None => {
                let confidence = Confidence::of_level(view);
                Finding { confidence, ..Finding::new(kind, view, self.bytes, summary, advice) }
            }
        };
        let group = self.group;
        let evidence = [
            ("cgroup_usage", group.usage),
            ("working_set", group.working_set()),
            ("page_cache", group.page_cache),
            ("tmpfs", group.tmpfs),
            ("kernel", group.kernel),
            ("sockets", group.sockets),
        ];
        Finding { evidence: evidence.map(|(name, bytes)| (name, bytes as f64)).into(), ..finding }
    }
}

/// The last ledger, its group, and one size of that group over time.
fn sizes<'a>(
    view: &View<'a>,
    bytes_of: impl Fn(&Ledger, &CgroupState) -> u64,
) -> Option<(&'a Ledger, &'a CgroupState, Vec<Point>)> {
    let last = view.ledgers().last()?;
    let group = last.cgroup.as_ref()?;
    let size_in = |ledger: &Ledger| {
        let then = ledger.cgroup.as_ref().filter(|then| then.path == group.path)?;
        Some(bytes_of(ledger, then))
    };
    Some((last, group, series::of_ledgers(view, size_in)))
}
