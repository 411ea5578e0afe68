//! Java Flight Recorder files, version 2.0, as one chunk: a header, the events, their constants and their types.

mod bytes;
mod pools;
mod raised;
mod sums;
mod types;

use std::io::{self, Write};

use memsampler_facts::SECOND;
use memsampler_recording::schema::{Label, Metric};

use self::bytes::Bytes;
use self::pools::Pools;
use self::types::Holds::{self, Pooled};
use self::types::{TEXT, Types};
use crate::view::View;
use crate::{Format, metrics, text, units};

const HEADER_BYTES: u64 = 68;
/// Two days of a busy core. The file is put together in memory, since its header says where its parts lie.
const MAX_CPU_SAMPLES: i64 = 20_000_000;
const THREAD_AND_STACK: [(&str, Holds); 2] =
    [("eventThread", Pooled(types::THREAD)), ("stackTrace", Pooled(types::STACK))];

struct File<'a> {
    view: &'a View<'a>,
    types: Types,
    pools: Pools<'a>,
    events: Bytes,
    event: Bytes,
}

/// Such as `span=resize, width=640`.
fn spelled(labels: &[Label]) -> String {
    let one = |label: &Label| format!("{}={}", label.key, label.value());
    labels.iter().map(one).collect::<Vec<_>>().join(", ")
}

impl File<'_> {
    /// Without `--metric`, the file has all that was recorded.
    fn wants(&self, metric: Metric) -> bool {
        let is_chosen = |chosen| chosen == metric || (metrics::is_malloc(chosen) && metric == Metric::MallocTotal);
        self.view.has(metric) && self.view.query.metric.is_none_or(is_chosen)
    }

    fn add(&mut self, spell: impl FnOnce(&mut Bytes) -> &mut Bytes) {
        self.event.0.clear();
        self.events.record(spell(&mut self.event));
    }

    fn add_description(&mut self) {
        let fields = [("process", TEXT), ("labels", TEXT), ("warnings", TEXT)];
        let view = self.view;
        let kind = self.types.event("memsampler.Recording", "Recording", "memsampler", &fields);
        let labels = spelled(&[&view.recording.header.labels[..], &view.record.process.labels].concat());
        let warnings = view.warnings(Format::Jfr).join("; ");
        self.add(|event| event.numbers(&[kind, view.from]).text(&text::subject(view)).text(&labels).text(&warnings));
    }
}

pub(crate) fn write(view: &View<'_>, output: &mut dyn Write) -> io::Result<()> {
    let (events, event) = Default::default();
    let mut file = File { view, types: Types::new(), pools: Pools::new(view.tables), events, event };
    if file.cpu_samples() > MAX_CPU_SAMPLES {
        let count = units::count(file.cpu_samples());
        let message = format!("{count} CPU samples are too many for one JFR file; take a part with --from and --to");
        return Err(io::Error::other(message));
    }
    file.add_description();
    file.add_mallocs();
    file.add_managed_allocations();
    file.add_cpu_samples();
    file.add_totals();
    file.add_events();
    file.add_spans();

    let File { types, pools, events: mut body, .. } = file;
    let end = |body: &Bytes| HEADER_BYTES + body.0.len() as u64;
    let pools_at = end(&body);
    body.record(&pools.finish(&types));
    let types_at = end(&body);
    body.record(&types.finish());
    // A tick is a nanosecond from the start of the recording.
    let wall_clock = view.recording.header.wall_clock.saturating_add(view.from);
    let duration = view.to - view.from;
    output.write_all(b"FLR\0\0\x02\0\0")?;
    for number in [end(&body), pools_at, types_at, wall_clock, duration, view.from, SECOND] {
        output.write_all(&number.to_be_bytes())?;
    }
    const COMPRESSED_NUMBERS: u32 = 1;
    output.write_all(&COMPRESSED_NUMBERS.to_be_bytes())?;
    output.write_all(&body.0)
}
