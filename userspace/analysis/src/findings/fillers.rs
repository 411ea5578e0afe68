//! Who fills a pile of a runtime's objects. Those come from the runtime's own pools, so no allocation was sampled.

use std::cmp::Reverse;

use memsampler_recording::schema::{Content, Metric, Owner};

use super::finding::Subject;
use super::piles::Pile;
use super::series::signed;
use crate::descriptors::{self, OWN_FRAMES};
use crate::groups::{self, Group};
use crate::rows::{Row, Sum};
use crate::view::View;

const FEWEST_ADDITIONS: i64 = 3;
/// Paths are shortened in the middle, so only this many of their first steps are compared.
const COMPARED_STEPS: usize = 4;
/// Fewer pages than this say nothing of who fills a pool.
const SMALLEST_TOUCH: i64 = 256 << 10;

/// Whoever was seen to make most of the additions to the container that holds much of the pile's `growth`.
pub(super) fn adder(view: &View<'_>, pile: &Pile<'_>, growth: i64) -> Option<Group> {
    let share_in_container = |entries: &Content| {
        let container = &entries.holder[..entries.holder.len().saturating_sub(1).min(COMPARED_STEPS)];
        pile.share(|row| row.holder.starts_with(container))
    };
    let watched = pile.rows.iter().filter(|(row, change)| !row.additions.is_empty() && *change > 0);
    let entries = watched.map(|&(row, _)| row).find(|row| share_in_container(row) >= 1.0 / 3.0)?;
    let total = entries.additions.iter().map(|birth| signed(birth.samples)).fold(0, i64::saturating_add);
    let additions = entries.additions.iter().map(|birth| {
        let value = (growth as f64 * birth.samples as f64 / total as f64) as i64;
        Row {
            stack: birth.stack,
            labels: 0,
            born: 0,
            sum: Sum { value, samples: signed(birth.samples), ..Sum::default() },
        }
    });
    let mut rows: Vec<Row> = additions.collect();
    rows.sort_by_key(|row| Reverse(row.sum.value));
    let first = view.culprits(Metric::MallocLive, rows).into_iter().next()?;
    // Where entries are removed too, those that stay may be the few that another caller adds.
    let least = if signed(entries.removals) > total / 4 { total } else { total / 2 };
    let is_clear = first.sum.samples >= least.max(FEWEST_ADDITIONS);
    (is_clear && first.attribution(view.tables).deserves_blame()).then_some(first)
}

/// The code that made the runtime's pools grow while it built objects of the pile's own type.
///
/// A pool grows for whoever finds it empty, so a stack counts only if it has that type's constructor.
pub(super) fn builder(view: &View<'_>, subject: &Subject) -> Option<Group> {
    descriptors::is_own_type(&subject.type_name).then_some(())?;
    let class = subject.type_name.rsplit('.').next()?;
    let is_constructor = |name: &str| {
        let mut owners = OWN_FRAMES.constructors.iter().filter_map(|method| name.strip_suffix(method));
        owners.any(|owner| owner.rsplit('.').next() == Some(class))
    };
    let is_confirmed = |row: &&Row| {
        view.label_of(row, "owner") == Some(Owner::GcHeap.label())
            && groups::is_new(view.tables, row)
            && view.tables.stack(row.stack).any(|frame| is_constructor(&frame.name))
    };
    let rows = view.all_rows(Metric::Resident).iter().filter(is_confirmed).copied();
    groups::by_culprit(view.tables, rows).into_iter().next().filter(|group| group.sum.value >= SMALLEST_TOUCH)
}

#[cfg(test)]
mod tests {
    use memsampler_recording::schema::Birth;

    use crate::findings::finding::{Kind, MIB};
    use crate::synthetic::Synthetic;

    /// A leak to whose holder each of these functions was seen to add so often.
    fn watched(additions: &[(&str, u64)], removals: u64) -> Synthetic {
        let mut recording =
            Synthetic::new("Node.js 20").objects(&["sessions", "Map", "Session"], |second| second * MIB);
        let birth = |&(function, samples): &(&str, u64)| Birth {
            stack: recording.stack(&[function]),
            samples,
            ..Birth::default()
        };
        let additions = additions.iter().map(birth).collect();
        let row = &mut recording.record().contents.last_mut().unwrap().rows[0];
        row.additions = additions;
        row.removals = removals;
        recording
    }

    #[test]
    fn whoever_adds_most_is_named_unless_that_is_in_doubt() {
        let culprit = |additions: &[(&str, u64)], removals, name| {
            watched(additions, removals).expect(Kind::ManagedLeak, 80 * MIB, name);
        };
        culprit(&[("app!log_in", 50), ("app!renew", 10)], 0, Some("log_in"));
        culprit(&[("app!log_in", 30)], 29, Some("log_in"));
        culprit(&[("app!log_in", 50), ("app!renew", 10)], 50, None);
        culprit(&[("app!log_in", 2)], 0, None);
    }
}
