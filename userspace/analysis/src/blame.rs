//! The culprits of one metric's report, which blame a stack on the same frame whatever the range and the filters.
//!
//! Whether a function only wraps malloc is a fact about the program, so it is judged on the whole recording. The HTML
//! page can then sum any part of it by these culprits, and agree with the text.

use std::cmp::Reverse;

use memsampler_recording::schema::Metric;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::groups::{self, Group};
use crate::query::Query;
use crate::rows::{Row, Sum};
use crate::view::View;

impl View<'_> {
    /// Groups the rows of `metric` by culprit, largest first.
    pub fn lasting_culprits(&self, metric: Metric, rows: Vec<Row>) -> Vec<Group> {
        let callers = if metric == Metric::MallocLive { self.callers_of_wrappers() } else { Vec::new() };
        let mut caller_of = FxHashMap::default();
        for (index, caller) in callers.iter().enumerate() {
            caller_of.extend(caller.rows.iter().map(|row| (row.stack, index)));
        }
        let (wrapped, direct): (Vec<Row>, Vec<Row>) = rows.iter().partition(|row| caller_of.contains_key(&row.stack));
        let mut culprits = groups::by_culprit_for(metric, self.tables, direct);
        for (index, group) in groups::split(wrapped, |row| caller_of[&row.stack]) {
            culprits.push(Group { wrappers: callers[index].wrappers, ..group });
        }
        culprits.sort_by_key(|group| Reverse(group.sum.value));
        culprits
    }

    /// The culprits of `malloc-live` that allocate through a wrapper, each with all of its stacks in the recording.
    pub fn callers_of_wrappers(&self) -> Vec<Group> {
        if self.shows_everything() {
            return callers_of_wrappers(self);
        }
        View::new(self.recording, &Query::default()).map(|whole| callers_of_wrappers(&whole)).unwrap_or_default()
    }

    fn shows_everything(&self) -> bool {
        let Query { from, to, labels, .. } = self.query;
        from.is_none() && to.is_none() && labels.is_empty() && !self.filter.is_active
    }
}

fn callers_of_wrappers(whole: &View<'_>) -> Vec<Group> {
    let mut rows = whole.rows(Metric::MallocLive);
    let mut known: FxHashSet<u32> = rows.iter().map(|row| row.stack).collect();
    // A stack that holds nothing at the end may hold blocks in an earlier range.
    let emptied = whole.rows(Metric::MallocTotal).into_iter().filter(|row| known.insert(row.stack));
    rows.extend(emptied.map(|row| Row { sum: Sum::default(), ..row }));
    let mut culprits = whole.culprits(Metric::MallocLive, rows);
    culprits.retain(|group| group.wrappers > 0);
    culprits
}
