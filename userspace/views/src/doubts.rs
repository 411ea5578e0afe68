//! Why a report may not be the whole truth.

use memsampler_recording::schema::Metric;

use crate::view::View;
use crate::{Format, filter, metrics, units};

impl View<'_> {
    /// Why the report may be empty or partial, as far as `format` cannot say so itself.
    pub fn warnings(&self, format: Format) -> Vec<String> {
        match format {
            Format::Text => Vec::new(),
            Format::Json => self.damage_note().into_iter().chain(self.query_notes(self.metric())).collect(),
            _ => {
                let lack = self.lack_of(self.metric()).into_iter().chain(self.loss_note(self.metric()));
                let is_by_label = !self.query.labels.is_empty() || self.query.group_by.is_some();
                let about_spans = (is_by_label || self.metric() == Metric::Events).then(|| self.label_doubts());
                let doubts = self.doubts(self.metric()).into_iter().chain(about_spans.unwrap_or_default());
                lack.chain(doubts).chain(self.query_notes(self.metric())).collect()
            }
        }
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

    /// Why the rows of `metric` are not the whole truth.
    pub(crate) fn doubts(&self, metric: Metric) -> Vec<String> {
        let about_malloc = self.malloc_caveat().filter(|_| metrics::is_malloc(metric));
        let about_heap = self.incomplete_note().filter(|_| metric == Metric::GcLive);
        [self.damage_note(), about_malloc, about_heap, self.hidden_note(metric)].into_iter().flatten().collect()
    }

    /// Says so if the heap snapshot lacks objects, with the cause if the recorder gave one.
    pub(crate) fn incomplete_note(&self) -> Option<String> {
        const START: &str = "the heap snapshot is incomplete";
        self.snapshot().filter(|snapshot| snapshot.incomplete)?;
        let given = self.record.quality.warnings.iter().rfind(|warning| warning.starts_with(START));
        Some(given.cloned().unwrap_or_else(|| format!("{START}: objects and paths are missing")))
    }

    /// The parts of the query that match nothing.
    pub(crate) fn query_notes(&self, metric: Metric) -> impl Iterator<Item = String> {
        filter::unused_note(&self.unused_suppressions()).into_iter().chain(self.grouping_note(metric))
    }

    pub(crate) fn malloc_caveat(&self) -> Option<String> {
        if self.is_pprof() {
            return None;
        }
        let bypass = self.frees_escape().then(|| {
            format!(
                "some frees bypass the shim, through a pointer that was bound before the attach such as a DllImport of libc, \
                 so malloc-live is too high and no leak is claimed; probes see every call: {}",
                self.malloc_command("probe", "15s")
            )
        });
        bypass.or_else(|| self.coverage.caveat())
    }
}
