//! Sums by a label or by `--group-by`.

use std::borrow::Cow;
use std::collections::BTreeSet;

use memsampler_recording::schema::Metric;
use rustc_hash::FxHashSet;

use crate::groups::{Group, split};
use crate::metrics::metric_name;
use crate::rows::Row;
use crate::view::View;

/// The name of the group of samples that lack the label.
const NONE: &str = "[none]";

/// The frame that formats put at the root of a group's stacks.
pub(crate) fn root_name(key: &str, group: &str) -> String {
    format!("[{key}={group}]")
}

impl<'a> View<'a> {
    /// Splits `rows` by the text of a label, and leaves out those without it.
    pub fn by_label(&self, rows: &[Row], key: &str) -> Vec<(&'a str, Group)> {
        let parts = split(rows.iter().copied(), |row| self.label_of(row, key));
        parts.into_iter().filter_map(|(text, group)| Some((text?, group))).collect()
    }

    /// The row's group under `--group-by`.
    pub(crate) fn group_of(&self, row: &Row) -> Option<Cow<'a, str>> {
        let key = self.query.group_by.as_deref()?;
        let group = match self.tables.labels(row.labels).iter().find(|label| label.key == key) {
            Some(label) => Some(label.value()),
            None if key == "module" => self.attributor.inner(row.stack).module().map(Cow::from),
            None => None,
        };
        Some(group.unwrap_or(NONE.into()))
    }

    /// Such as `[thread=worker]`, under `--group-by`.
    pub fn root_of(&self, row: &Row) -> Option<String> {
        Some(root_name(self.query.group_by.as_deref()?, &self.group_of(row)?))
    }

    /// Splits `rows` by `--group-by`, if it is given.
    pub fn grouped(&self, rows: &[Row]) -> Option<Vec<(Cow<'a, str>, Group)>> {
        self.query.group_by.as_ref().map(|_| split(rows.iter().copied(), |row| self.group_of(row).unwrap_or_default()))
    }

    /// Says so if no sample of `metric` has the label to group by.
    pub(crate) fn grouping_note(&self, metric: Metric) -> Option<String> {
        let wanted = self.query.group_by.as_deref().filter(|key| *key != "module")?;
        let sets: FxHashSet<u32> = self.unfiltered_rows(metric).iter().map(|row| row.labels).collect();
        let labels = sets.iter().flat_map(|&set| self.tables.labels(set));
        let keys: BTreeSet<&str> = labels.map(|label| label.key.as_str()).chain(["module"]).collect();
        (!sets.is_empty() && !keys.contains(wanted)).then(|| {
            let keys = Vec::from_iter(keys).join(", ");
            format!("no sample of {} has the label `{wanted}`; it can be grouped by {keys}", metric_name(metric))
        })
    }
}
