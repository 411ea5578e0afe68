//! Single notes on what a recording lacks or a query misses, and the warnings that are made of them.

use std::collections::BTreeSet;

use memsampler_facts::units;
use memsampler_recording::schema::Metric;
use rustc_hash::FxHashSet;

use crate::metrics::{self, METRICS};
use crate::view::View;
use crate::{descriptors, hidden};

/// The most warnings to pass on. A recorder gives fewer, but a damaged file may hold any number.
const MAX_WARNINGS: usize = 64;
/// The most keys to suggest when `--where` selects nothing.
const MAX_KEYS: usize = 16;

/// `notes` in their order, each once.
pub fn distinct(notes: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut seen = FxHashSet::default();
    notes.into_iter().filter(|note| seen.insert(note.clone())).collect()
}

impl View<'_> {
    /// The warnings for an output that has the recording's quality in it, and so lacks only these.
    pub fn source_warnings(&self) -> Vec<String> {
        let notes = [self.damage_note(), self.others_note(), self.no_gc_events_note()];
        distinct(notes.into_iter().flatten().chain(self.query_notes(self.metric())))
    }

    /// The warnings for an output that holds nothing but the stacks of one metric.
    pub fn stack_warnings(&self) -> Vec<String> {
        let metric = self.metric();
        let mut warnings = Vec::from_iter(self.missing_metric_note(metric));
        warnings.extend(self.metric_notes(metric));
        if !self.query.labels.is_empty() || self.query.group_by.is_some() || metric == Metric::Events {
            warnings.extend(self.label_notes());
        }
        distinct(warnings.into_iter().chain(self.query_notes(metric)))
    }

    /// The warnings for an output that holds single events and spans, and without `--metric` every metric.
    pub fn timeline_warnings(&self) -> Vec<String> {
        let metric = self.metric();
        let mut warnings = Vec::from_iter(self.missing_metric_note(metric));
        warnings.extend(self.metric_notes(metric));
        if self.query.metric.is_none() {
            let recorded = METRICS.iter().map(|row| row.0).filter(|&other| self.has(other));
            warnings.extend(recorded.flat_map(|other| self.metric_notes(other)));
        }
        warnings.extend(self.label_notes());
        warnings.extend(self.unstored_events_note());
        warnings.extend(self.unstored_spans_note());
        distinct(warnings.into_iter().chain(self.query_notes(metric)))
    }

    fn metric_notes(&self, metric: Metric) -> impl Iterator<Item = String> {
        self.loss_note(metric).into_iter().chain(self.metric_caveats(metric)).chain(self.recorder_notes(metric))
    }

    /// What the recorder left out of `metric` or warned of. Text and HTML have these among their caveats.
    pub(crate) fn recorder_notes(&self, metric: Metric) -> Vec<String> {
        let quality = &self.record.quality;
        let min_size = self.recording.header.min_size;
        let is_native = !metrics::is_count(metric) && !matches!(metric, Metric::GcAlloc | Metric::GcLive);
        let overflowed = (quality.overflowed > 0)
            .then(|| format!("{} did not fit memsampler's tables", units::plural(quality.overflowed, "item")));
        let small = (min_size > 0 && is_native)
            .then(|| format!("calls below {} have no stack, and smaller mallocs are left out", units::size(min_size)));
        let sampled = self.unwatched_hooks_note().filter(|_| is_native && !metrics::is_malloc(metric));
        let (given, rest) = quality.warnings.split_at(quality.warnings.len().min(MAX_WARNINGS));
        let rest =
            (!rest.is_empty()).then(|| format!("the recording has {}", units::plural(rest.len(), "more warning")));
        overflowed.into_iter().chain(small).chain(sampled).chain(given.iter().cloned()).chain(rest).collect()
    }

    /// Says so if the budget took the hooks on mapping calls or on page faults off for a while.
    pub(crate) fn unwatched_hooks_note(&self) -> Option<String> {
        let quality = &self.record.quality;
        let hooks = [("mapping calls", quality.mappings_unwatched), ("page faults", quality.faults_unwatched)];
        let gaps = hooks.into_iter().filter(|(_, time)| *time > 0);
        let gaps: Vec<String> =
            gaps.map(|(what, time)| format!("{what} were not watched for {}", units::time(time))).collect();
        (!gaps.is_empty()).then(|| {
            format!(
                "to keep within the overhead budget, {}; the totals come from the census, and the stacks are a sample",
                gaps.join(", and ")
            )
        })
    }

    /// Says so if the process had or started others, in which a leak would not show.
    pub(crate) fn children_note(&self) -> Option<String> {
        let quality = &self.record.quality;
        let count = quality.forks.saturating_add(quality.children).max(quality.unfollowed);
        let children = if count == 1 { "a child".to_owned() } else { format!("{} children", units::count(count)) };
        (count > 0).then(|| {
            format!(
                "pid {} had {children} that this recording does not hold; --fail-on-leak with -- COMMAND follows even \
                 the briefest",
                self.record.process.pid
            )
        })
    }

    /// Says so for a runtime's trace file that has nothing in it about memory.
    pub(crate) fn no_gc_events_note(&self) -> Option<String> {
        let mut formats = descriptors::runtimes().filter_map(|(_, advice)| advice.trace_format);
        let format = formats.find(|format| format.name == self.recording.header.imported_from)?;
        let has_heap = self.record.process.has_gc_events || self.snapshot().is_some();
        (!has_heap).then(|| format!("the trace has no GC events; record one with `{}`", format.gc_command))
    }

    fn unstored_events_note(&self) -> Option<String> {
        let count = self.record.quality.unstored_events;
        (count > 0).then(|| format!("{} came too fast to be kept one by one", units::plural(count, "event")))
    }

    /// Says so if the file has further processes.
    pub(crate) fn others_note(&self) -> Option<String> {
        let count = self.recording.processes.len();
        let pid = self.record.process.pid;
        (count > 1)
            .then(|| format!("the recording holds {} processes, and only pid {pid} is shown", units::count(count)))
    }

    /// Says so if no sample passes `--where`, which is how a typing mistake shows.
    pub(crate) fn where_note(&self) -> Option<String> {
        let sets = self.tables.label_sets();
        if self.sample_labels.is_empty() || (1..=sets.len() as u32).any(|set| self.has_labels(set)) {
            return None;
        }
        let keys: BTreeSet<&str> = sets.iter().flatten().map(|label| label.key.as_str()).collect();
        let hint = match self.sample_labels.iter().find(|(key, _)| !keys.contains(key.as_str())) {
            Some((key, _)) if key == "module" => "`module` is no label, but --focus chooses by library".to_owned(),
            Some(_) if keys.is_empty() => "the samples have no labels".to_owned(),
            Some(_) => {
                let more = (keys.len() > MAX_KEYS).then_some("...");
                format!("the keys are {}", Vec::from_iter(keys.into_iter().take(MAX_KEYS).chain(more)).join(", "))
            }
            None => "--group-by KEY lists a label's values".to_owned(),
        };
        let wanted: Vec<String> = self.sample_labels.iter().map(|(key, value)| format!("`{key}={value}`")).collect();
        Some(format!("--where selects nothing, since no sample has {}; {hint}", wanted.join(" and ")))
    }

    /// The note on `--where`, if the samples have labels but none has a key that is asked for. An unknown value is no
    /// mistake, since nothing may have allocated under it.
    pub(crate) fn unknown_key_note(&self) -> Option<String> {
        let labels = || self.tables.label_sets().iter().flatten();
        let is_unknown = |key: &String| labels().next().is_some() && labels().all(|label| label.key != *key);
        self.where_note().filter(|_| self.sample_labels.iter().any(|(key, _)| is_unknown(key)))
    }

    /// What the recorder lost of `metric`.
    pub(crate) fn loss_note(&self, metric: Metric) -> Option<String> {
        let quality = &self.record.quality;
        let (lost, remedy) = match metric {
            _ if metrics::is_malloc(metric) => (
                quality.lost_events.saturating_add(quality.untracked_blocks),
                "; record with a larger --sample-interval",
            ),
            Metric::GcAlloc | Metric::Events => (quality.lost_runtime_events, ""),
            Metric::Reserved | Metric::Committed | Metric::Resident | Metric::Cpu => (quality.lost_events, ""),
            _ => (0, ""),
        };
        (lost > 0).then(|| format!("{} got lost{remedy}", units::plural(lost, "event")))
    }

    pub(crate) fn damage_note(&self) -> Option<String> {
        self.recording.damage.as_ref().map(|damage| format!("the recording is read only in part: {damage}"))
    }

    /// The reasons why the rows of `metric` are incomplete or uncertain.
    pub fn metric_caveats(&self, metric: Metric) -> Vec<String> {
        let about_malloc = self.malloc_caveat().filter(|_| metrics::is_malloc(metric));
        let about_heap = self.incomplete_note().filter(|_| metric == Metric::GcLive);
        let notes = [self.damage_note(), self.others_note(), about_malloc, about_heap, self.hidden_note(metric)];
        notes.into_iter().flatten().collect()
    }

    /// Says so if the heap snapshot lacks objects, with the cause if the recorder gave one.
    pub fn incomplete_note(&self) -> Option<String> {
        const START: &str = "the heap snapshot is incomplete";
        self.snapshot().filter(|snapshot| snapshot.incomplete)?;
        let given = self.record.quality.warnings.iter().rfind(|warning| warning.starts_with(START));
        Some(given.cloned().unwrap_or_else(|| format!("{START}: objects and paths are missing")))
    }

    /// The parts of the query that match nothing.
    pub(crate) fn query_notes(&self, metric: Metric) -> impl Iterator<Item = String> {
        [self.where_note(), hidden::unused_note(&self.unused_suppressions()), self.grouping_note(metric)]
            .into_iter()
            .flatten()
    }

    pub(crate) fn malloc_caveat(&self) -> Option<String> {
        if self.is_pprof() {
            return None;
        }
        let bypass = self.frees_bypass_shim().then(|| {
            format!(
                "some frees bypass the shim, through a pointer that was bound before the attach{}, so malloc-live is \
                 too high and no leak is claimed from it; probes see every call: {}",
                self.runtime().early_binding.map(|example| format!(" such as {example}")).unwrap_or_default(),
                self.malloc_command("probe", "15s")
            )
        });
        bypass.or_else(|| self.coverage.caveat())
    }
}
