//! The metadata that memsampler stores in a profile's comments for its own import. pprof shows no comment that begins
//! with `#`.

use memsampler_recording::schema::{Label, Metric};

const START: &str = "#memsampler ";
/// The metric of the default sample type, since `alloc_space` may be malloc's or the GC's.
pub(crate) const METRIC: &str = "metric";
/// What the keys of infrastructure labels begin with.
pub(crate) const INFRASTRUCTURE: &str = "infrastructure";

pub(crate) fn comment(key: &str, value: &str) -> String {
    format!("{START}{key}={value}")
}

pub(crate) fn value<'a>(comment: &'a str, key: &str) -> Option<&'a str> {
    comment.strip_prefix(START)?.strip_prefix(key)?.strip_prefix('=')
}

pub(crate) fn metric(comments: &[String]) -> Option<Metric> {
    let number = comments.iter().find_map(|comment| value(comment, METRIC))?;
    Metric::try_from(number.parse::<i32>().ok()?).ok()
}

/// Returns the first of `infra.`, `infra2.` and so on that no key begins with.
pub(crate) fn unused_prefix<'a>(keys: impl Iterator<Item = &'a str>) -> String {
    let taken: rustc_hash::FxHashSet<&str> = keys.filter_map(|key| key.split_inclusive('.').next()).collect();
    let mut choices = std::iter::once("infra.".to_owned()).chain((2..).map(|number: u64| format!("infra{number}.")));
    choices.find(|choice| !taken.contains(choice.as_str())).unwrap_or_default()
}

/// Takes the infrastructure labels out of `sets`, and their mark out of `comments`. A profile that was merged from
/// several may have some that only part of its samples share. Those stay as they are, with their prefix.
pub(crate) fn take_infrastructure(comments: &mut Vec<String>, sets: &mut [Vec<Label>]) -> Vec<Label> {
    let prefix = comments.iter().find_map(|comment| value(comment, INFRASTRUCTURE)).map(str::to_owned);
    comments.retain(|comment| value(comment, INFRASTRUCTURE).is_none());
    let (Some(prefix), Some(first)) = (prefix, sets.first()) else { return Vec::new() };
    let mut marked: Vec<Label> = first.iter().filter(|label| label.key.starts_with(&prefix)).cloned().collect();
    let mut shared: rustc_hash::FxHashSet<Label> = marked.iter().cloned().collect();
    for set in &*sets {
        shared = set.iter().filter_map(|label| shared.take(label)).collect();
    }
    for set in sets.iter_mut() {
        set.retain(|label| !shared.contains(label));
    }
    marked.retain(|label| shared.contains(label));
    marked.into_iter().map(|label| Label { key: label.key[prefix.len()..].to_owned(), ..label }).collect()
}
