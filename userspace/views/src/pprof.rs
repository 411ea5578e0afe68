//! pprof. The malloc metrics take the four sample types of Go's heap profile, which every reader knows.

mod proto;

use std::collections::BTreeMap;
use std::io::{self, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use memsampler_recording::Tables;
use memsampler_recording::schema::{Label, Metric};
use prost::Message;
use rustc_hash::FxHashMap;

use crate::view::{Sum, View};
use crate::{frames, metric_name};

/// A sample type, its unit, the metric that it comes from and how.
type Column = (&'static str, &'static str, Metric, Box<dyn Fn(Sum) -> i64>);

/// The columns, and the name of the one to show first.
fn columns(metric: Metric, cpu_period: i64) -> (Vec<Column>, &'static str) {
    let pair = |objects, space, metric| -> [Column; 2] {
        [(objects, "count", metric, Box::new(|sum| sum.objects())), (space, "bytes", metric, Box::new(|sum| sum.value))]
    };
    let heap = || {
        [
            pair("alloc_objects", "alloc_space", Metric::MallocTotal),
            pair("inuse_objects", "inuse_space", Metric::MallocLive),
        ]
    };
    match metric {
        Metric::MallocLive => (heap().into_iter().flatten().collect(), "inuse_space"),
        Metric::MallocTotal => (heap().into_iter().flatten().collect(), "alloc_space"),
        Metric::MallocPeak => (pair("peak_objects", "peak_space", metric).into(), "peak_space"),
        Metric::GcAlloc => (pair("alloc_objects", "alloc_space", metric).into(), "alloc_space"),
        Metric::GcLive => (pair("inuse_objects", "inuse_space", metric).into(), "inuse_space"),
        Metric::Events => (vec![("events", "count", metric, Box::new(|sum| sum.value))], "events"),
        Metric::Cpu => {
            let time = Box::new(move |sum: Sum| sum.value.saturating_mul(cpu_period));
            (vec![("samples", "count", metric, Box::new(|sum| sum.value)), ("cpu", "nanoseconds", metric, time)], "cpu")
        }
        _ => (vec![(metric_name(metric), "bytes", metric, Box::new(|sum| sum.value))], metric_name(metric)),
    }
}

pub(crate) fn write(view: &View<'_>, output: &mut dyn Write) -> io::Result<()> {
    let (header, metric) = (&view.recording.header, view.metric());
    let (columns, first) = columns(metric, header.cpu_period as i64);
    let mut values: BTreeMap<(u32, u32), Vec<i64>> = BTreeMap::new();
    for (index, (_, _, metric, value)) in columns.iter().enumerate() {
        for row in view.rows(*metric) {
            values.entry((row.stack, row.labels)).or_insert_with(|| vec![0; columns.len()])[index] = value(row.sum);
        }
    }

    let mut builder = Builder::new(view.tables);
    let samples = values.into_iter().map(|((stack, labels), values)| proto::Sample {
        locations: builder.locations(stack),
        values,
        labels: view.tables.labels(labels).iter().map(|label| builder.label(label)).collect(),
    });
    let samples = samples.collect();
    let (period_type, period) = match metric {
        Metric::Cpu => (builder.value_type("cpu", "nanoseconds"), header.cpu_period),
        Metric::Events => (builder.value_type("events", "count"), 1),
        Metric::GcAlloc | Metric::GcLive => (builder.value_type("space", "bytes"), 1),
        _ => (builder.value_type("space", "bytes"), header.sample_interval.unwrap_or(0).max(1)),
    };
    let profile = proto::Profile {
        samples,
        sample_types: columns.iter().map(|(kind, unit, ..)| builder.value_type(kind, unit)).collect(),
        period_type: Some(period_type),
        period: period as i64,
        time_nanos: header.wall_clock.saturating_add(view.from) as i64,
        duration_nanos: view.to.saturating_sub(view.from) as i64,
        comments: view.warnings(crate::Format::Pprof).iter().map(|warning| builder.string(warning)).collect(),
        default_sample_type: builder.string(first),
        ..builder.profile
    };
    let mut compressed = GzEncoder::new(output, Compression::fast());
    compressed.write_all(&profile.encode_to_vec())?;
    compressed.try_finish()
}

/// Fills the profile's tables. Ids count from 1 in table order, which some servers insist on.
struct Builder<'a> {
    tables: &'a Tables,
    profile: proto::Profile,
    strings: FxHashMap<String, i64>,
    functions: FxHashMap<(i64, i64), u64>,
    locations: FxHashMap<u32, u64>,
}

impl<'a> Builder<'a> {
    fn new(tables: &'a Tables) -> Self {
        let (profile, strings, functions, locations) = Default::default();
        let mut builder = Self { tables, profile, strings, functions, locations };
        builder.string("");
        for (id, module) in (1..).zip(tables.modules()) {
            let build_id: String = module.build_id.iter().map(|byte| format!("{byte:02x}")).collect();
            let (file, build_id) = (builder.string(&module.path), builder.string(&build_id));
            let (start, limit, offset) = (module.start, module.end, module.offset);
            builder.profile.mappings.push(proto::Mapping {
                id,
                start,
                limit,
                offset,
                file,
                build_id,
                has_functions: true,
            });
        }
        builder
    }

    fn string(&mut self, text: &str) -> i64 {
        *self.strings.entry(text.to_owned()).or_insert_with(|| {
            self.profile.strings.push(text.to_owned());
            self.profile.strings.len() as i64 - 1
        })
    }

    fn value_type(&mut self, kind: &str, unit: &str) -> proto::ValueType {
        proto::ValueType { kind: self.string(kind), unit: self.string(unit) }
    }

    fn label(&mut self, label: &Label) -> proto::Label {
        let (key, text) = (self.string(&label.key), self.string(&label.text));
        match label.number {
            Some(number) => proto::Label { key, text: 0, number, unit: text },
            None => proto::Label { key, text, number: 0, unit: 0 },
        }
    }

    /// A location is a function together with those inlined into it.
    fn locations(&mut self, stack: u32) -> Vec<u64> {
        let tables = self.tables;
        let ids: Vec<u32> = tables.frame_ids(stack).collect();
        let places = ids.split_inclusive(|&id| tables.frame(id).is_none_or(|frame| !frame.inlined));
        places.map(|place| self.locations.get(&place[0]).copied().unwrap_or_else(|| self.add_location(place))).collect()
    }

    fn add_location(&mut self, place: &[u32]) -> u64 {
        let id = self.profile.locations.len() as u64 + 1;
        let mut location = proto::Location { id, ..proto::Location::default() };
        for frame in place.iter().filter_map(|&id| self.tables.frame(id)) {
            let (name, file) = (self.string(&frames::name(self.tables, frame)), self.string(&frame.file));
            let function = *self.functions.entry((name, file)).or_insert_with(|| {
                let id = self.profile.functions.len() as u64 + 1;
                self.profile.functions.push(proto::Function { id, name, file });
                id
            });
            location.lines.push(proto::Line { function, line: frame.line.into() });
            (location.mapping, location.address) = match self.tables.module_of(frame) {
                Some(module) => {
                    (frame.module.into(), frame.offset.wrapping_sub(module.offset).wrapping_add(module.start))
                }
                None => (0, frame.offset),
            };
        }
        self.profile.locations.push(location);
        self.locations.insert(place[0], id);
        id
    }
}
