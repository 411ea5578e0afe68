//! Which metrics a recording has.

use memsampler_facts::units;
use memsampler_recording::schema::{HeapSnapshot, Metric};

use crate::metrics::{self, METRICS, metric_name};
use crate::view::View;

/// A format that shows one metric takes the first of these that was recorded.
const DEFAULTS: [Metric; 6] =
    [Metric::MallocLive, Metric::Resident, Metric::GcLive, Metric::GcAlloc, Metric::Events, Metric::Cpu];

impl<'a> View<'a> {
    /// Every metric, in the order in which one is chosen unasked.
    pub(crate) fn by_preference(&self) -> impl Iterator<Item = Metric> + use<> {
        let named = self.record.profile.as_ref().and_then(|profile| Metric::try_from(profile.default_metric?).ok());
        named.into_iter().chain(DEFAULTS).chain(METRICS.map(|row| row.0))
    }

    /// The metric of a format that shows just one.
    pub fn metric(&self) -> Metric {
        let own_choice = || self.by_preference().find(|&metric| self.has(metric));
        self.query.metric.or_else(own_choice).unwrap_or(Metric::Resident)
    }

    /// Whether the metric was recorded, in which case no rows mean that nothing happened.
    pub fn has(&self, metric: Metric) -> bool {
        let header = &self.recording.header;
        let has_rows = || {
            let mut changes = self.record.intervals.iter().flat_map(|interval| &interval.changes);
            changes.any(|changes| changes.metric == metric as i32)
        };
        match metric {
            Metric::Cpu => header.cpu_period > 0 || has_rows(),
            Metric::GcAlloc => !header.gc_alloc.is_empty() || has_rows(),
            Metric::Events => !header.event_providers.is_empty() || has_rows(),
            Metric::GcLive => self.snapshot().is_some(),
            _ if self.is_pprof() || metrics::is_from_pprof(metric) => has_rows(),
            _ if metrics::is_malloc(metric) => self.coverage.was_watched(),
            _ => !self.is_imported() && !self.is_heap_snapshot(),
        }
    }

    /// The names of the metrics that were recorded.
    pub fn recorded_names(&self) -> Vec<&'static str> {
        METRICS.iter().filter(|row| self.has(row.0)).map(|row| row.1).collect()
    }

    /// What the metric's total stands for.
    pub fn meaning(&self, metric: Metric) -> &'static str {
        match metric {
            Metric::MallocLive if self.coverage.has_gaps() => "in candidates: blocks whose free was not seen",
            Metric::CpuTime => "on the CPU",
            Metric::Time | Metric::Bytes | Metric::Events if self.is_pprof() => "in all",
            _ => metrics::meaning(metric),
        }
    }

    /// Why there is nothing to show for `metric`, and what would record it.
    pub(crate) fn missing_metric_note(&self, metric: Metric) -> Option<String> {
        let name = metric_name(metric);
        let record = format!("record with `sudo memsampler --pid {}`", self.record.process.pid);
        Some(match metric {
            _ if self.has(metric) => return None,
            _ if self.is_pprof() => {
                format!("this pprof file has no {name}; it has {}", self.recorded_names().join(", "))
            }
            _ if metrics::is_from_pprof(metric) => format!("only a pprof file has {name}; choose another --metric"),
            Metric::Cpu => "this recording has no CPU samples; record with --cpu".to_owned(),
            Metric::GcAlloc => "this recording has no managed allocations; record with --gc-alloc".to_owned(),
            Metric::Events => {
                "this recording has no events; record with --event PROVIDER, or raise them with the span library"
                    .to_owned()
            }
            Metric::GcLive => match self.record.heap_snapshots.first() {
                Some(first) => format!("the first heap snapshot is {} in; raise --to", units::time(first.time)),
                None => "this recording has no heap snapshot; take one with `memsampler heap`, or record with \
                         --snapshot-when"
                    .to_owned(),
            },
            _ if self.is_imported() => {
                format!("a {} file has no {name}; {record}", self.recording.header.imported_from)
            }
            _ if self.is_heap_snapshot() => format!("a heap snapshot has no {name}; {record}"),
            // With `--malloc off` the malloc metrics are empty, and a warning says why.
            _ => return None,
        })
    }

    /// The last heap snapshot up to `--to`.
    pub fn snapshot(&self) -> Option<&'a HeapSnapshot> {
        let is_open_ended = self.query.to.is_none() || self.to == self.recording.duration;
        self.record.heap_snapshots.iter().rfind(|snapshot| is_open_ended || snapshot.time <= self.to)
    }

    /// Whether `memsampler heap` wrote the recording.
    pub fn is_heap_snapshot(&self) -> bool {
        self.recording.header.is_snapshot && !self.record.heap_snapshots.is_empty()
    }

    /// Whether it comes from a core file, whose process may be gone.
    pub fn is_from_core(&self) -> bool {
        self.recording.header.is_from_core
    }

    /// Whether it comes from a pprof file, which has neither a process nor times.
    pub fn is_pprof(&self) -> bool {
        self.record.profile.is_some()
    }

    /// Whether another tool made the recording, which then has no ledger.
    pub fn is_imported(&self) -> bool {
        !self.recording.header.imported_from.is_empty()
    }
}
