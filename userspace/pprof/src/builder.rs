//! Builds a profile from a recording's tables.

use std::borrow::Cow;
use std::io::{self, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use memsampler_recording::Tables;
use memsampler_recording::schema::{Frame, Label, Metric, Profile};
use prost::Message;
use rustc_hash::FxHashMap;

use crate::{metadata, proto};

/// The functions that format frames and text for a profile.
#[derive(Clone, Copy)]
pub struct TextFormat {
    /// Formats a frame, including one that has no name.
    pub frame: for<'f> fn(&Tables, &'f Frame) -> Cow<'f, str>,
    /// Makes any text safe to show, since pprof prints it unchanged.
    pub text: fn(&str) -> Cow<'_, str>,
}

/// Fills a profile's tables. Ids count from 1 in table order, which some servers insist on.
pub struct Builder<'a> {
    /// What is built so far.
    pub profile: proto::Profile,
    tables: &'a Tables,
    spelling: TextFormat,
    strings: FxHashMap<String, i64>,
    functions: FxHashMap<(i64, i64), u64>,
    locations: FxHashMap<Vec<u32>, u64>,
    notes: FxHashMap<String, u64>,
}

impl<'a> Builder<'a> {
    /// A profile with a mapping for each module.
    pub fn new(tables: &'a Tables, spelling: TextFormat) -> Self {
        let mut builder = Self {
            profile: proto::Profile::default(),
            tables,
            spelling,
            strings: FxHashMap::default(),
            functions: FxHashMap::default(),
            locations: FxHashMap::default(),
            notes: FxHashMap::default(),
        };
        builder.string("");
        for (id, module) in (1..).zip(tables.modules()) {
            let build_id: String = module.build_id.iter().map(|byte| format!("{byte:02x}")).collect();
            let file = builder.string(&module.path);
            let build_id = builder.string(&build_id);
            let mapping = proto::Mapping {
                id,
                start: module.start,
                limit: module.end,
                offset: module.offset,
                file,
                build_id,
                has_functions: true,
            };
            builder.profile.mappings.push(mapping);
        }
        builder
    }

    /// Returns the index of `text` in the string table, and adds it if it is new.
    pub fn string(&mut self, text: &str) -> i64 {
        self.strings.get(text).copied().unwrap_or_else(|| {
            let index = self.profile.strings.len() as i64;
            self.profile.strings.push((self.spelling.text)(text).into_owned());
            self.strings.insert(text.to_owned(), index);
            index
        })
    }

    /// A sample type or a period type.
    pub fn value_type(&mut self, kind: &str, unit: &str) -> proto::ValueType {
        proto::ValueType { kind: self.string(kind), unit: self.string(unit) }
    }

    /// A label of a sample.
    pub fn label(&mut self, label: &Label) -> proto::Label {
        let key = self.string(&label.key);
        let text = self.string(&label.text);
        match label.number {
            Some(number) => proto::Label { key, text: 0, number, unit: text },
            None => proto::Label { key, text, number: 0, unit: 0 },
        }
    }

    /// Adds a comment.
    pub fn comment(&mut self, text: &str) {
        let index = self.string(text);
        self.profile.comments.push(index);
    }

    /// Adds a sample, given the numbers of its stack and its labels, and perhaps a frame to put at its root.
    pub fn sample(&mut self, stack: u32, label_set: u32, values: Vec<i64>, root: Option<&str>) {
        let labels = self.tables.labels(label_set).iter().map(|label| self.label(label)).collect();
        let mut locations = self.locations(stack);
        locations.extend(root.map(|name| self.note(name)));
        self.profile.samples.push(proto::Sample { locations, values, labels });
    }

    /// Notes the metric that the default sample type stands for, so that [`import`](crate::import) finds it again.
    pub fn mark_metric(&mut self, metric: Metric) {
        self.comment(&metadata::comment(metadata::METRIC, &(metric as i32).to_string()));
    }

    /// Gives the profile all that an imported one says beside its samples and its time.
    pub fn describe_as(&mut self, original: &Profile) {
        self.profile.sample_types =
            original.sample_types.iter().map(|kind| self.value_type(&kind.name, &kind.unit)).collect();
        self.profile.period_type = original.period_type.as_ref().map(|kind| self.value_type(&kind.name, &kind.unit));
        self.profile.period = original.period;
        self.profile.default_sample_type = self.string(&original.default_sample_type);
        self.profile.drop_frames = self.string(&original.drop_frames);
        self.profile.keep_frames = self.string(&original.keep_frames);
        for comment in &original.comments {
            self.comment(comment);
        }
    }

    /// Adds infrastructure labels to every sample so far, under a prefix that no sample label has.
    pub fn add_infrastructure<'l>(&mut self, labels: impl IntoIterator<Item = &'l Label>) {
        let Self { profile: proto::Profile { samples, strings, .. }, .. } = &*self;
        let keys = samples.iter().flat_map(|sample| &sample.labels).filter_map(|label| strings.get(label.key as usize));
        let prefix = metadata::unused_prefix(keys.map(String::as_str));
        let prefixed = |label: &Label| Label { key: format!("{prefix}{}", label.key), ..label.clone() };
        let labels: Vec<proto::Label> = labels.into_iter().map(|label| self.label(&prefixed(label))).collect();
        for sample in &mut self.profile.samples {
            sample.labels.extend_from_slice(&labels);
        }
        self.comment(&metadata::comment(metadata::INFRASTRUCTURE, &prefix));
    }

    /// A stack's locations, leaf first. A location is a function together with those inlined into it.
    pub fn locations(&mut self, stack: u32) -> Vec<u64> {
        let tables = self.tables;
        let ids: Vec<u32> = tables.frame_ids(stack).collect();
        let groups = ids.split_inclusive(|&id| tables.frame(id).is_none_or(|frame| !frame.inlined));
        let location = |frames: &[u32]| {
            self.locations.get(frames).copied().unwrap_or_else(|| {
                let id = self.add_location(frames.iter().filter_map(|&id| tables.frame(id)));
                self.locations.insert(frames.to_vec(), id);
                id
            })
        };
        groups.map(location).collect()
    }

    /// The location of a frame that has only a name.
    pub fn note(&mut self, name: &str) -> u64 {
        self.notes.get(name).copied().unwrap_or_else(|| {
            let id = self.add_location([&Frame { name: name.to_owned(), ..Frame::default() }]);
            self.notes.insert(name.to_owned(), id);
            id
        })
    }

    fn add_location<'f>(&mut self, frames: impl IntoIterator<Item = &'f Frame>) -> u64 {
        let id = self.profile.locations.len() as u64 + 1;
        let mut location = proto::Location { id, ..proto::Location::default() };
        for frame in frames {
            let name = self.string(&(self.spelling.frame)(self.tables, frame));
            let file = self.string(&frame.file);
            let function = *self.functions.entry((name, file)).or_insert_with(|| {
                let id = self.profile.functions.len() as u64 + 1;
                self.profile.functions.push(proto::Function { id, name, system_name: 0, file });
                id
            });
            location.lines.push(proto::Line { function, line: frame.line.into() });
            let module = self.tables.module_of(frame);
            location.mapping = module.map_or(0, |_| frame.module.into());
            location.address =
                frame.offset.wrapping_add(module.map_or(0, |module| module.start.wrapping_sub(module.offset)));
        }
        self.profile.locations.push(location);
        id
    }
}

impl proto::Profile {
    /// Writes it compressed, as its readers expect.
    pub fn write(&self, output: impl Write) -> io::Result<()> {
        let mut compressed = GzEncoder::new(output, Compression::fast());
        compressed.write_all(&self.encode_to_vec())?;
        compressed.try_finish()
    }
}
