//! The tables of a profile.

use memsampler_recording::Tables;
use memsampler_recording::schema::{Frame, Label};
use rustc_hash::FxHashMap;

use super::{Samples, proto};
use crate::escape::printable;
use crate::frames;
use crate::tree::NO_STACK;

/// Fills the profile's tables. Ids count from 1 in table order, which some servers insist on.
pub(super) struct Builder<'a> {
    tables: &'a Tables,
    pub(super) profile: proto::Profile,
    strings: FxHashMap<String, i64>,
    functions: FxHashMap<(i64, i64), u64>,
    /// By the number of their first frame, or 0.
    locations: Vec<u64>,
    notes: FxHashMap<String, u64>,
}

impl<'a> Builder<'a> {
    pub(super) fn with(tables: &'a Tables, samples: Samples, comments: &[String]) -> Self {
        let mut builder = Self::new(tables);
        for ((root, stack, labels), values) in samples {
            let mut locations = builder.locations(stack);
            let note = locations.is_empty().then(|| NO_STACK.to_owned());
            locations.extend(note.into_iter().chain(root).map(|note| builder.note(note)));
            let labels = tables.labels(labels).iter().map(|label| builder.label(label)).collect();
            builder.profile.samples.push(proto::Sample { locations, values, labels });
        }
        builder.profile.comments = comments.iter().map(|comment| builder.string(comment)).collect();
        builder
    }

    fn new(tables: &'a Tables) -> Self {
        let (profile, strings, functions, notes) = Default::default();
        let locations = vec![0; tables.frames().len() + 1];
        let mut builder = Self { tables, profile, strings, functions, locations, notes };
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

    /// pprof prints strings as they are.
    pub(super) fn string(&mut self, text: &str) -> i64 {
        if let Some(&index) = self.strings.get(text) {
            return index;
        }
        *self.strings.entry(text.to_owned()).or_insert_with(|| {
            self.profile.strings.push(printable(text).into_owned());
            self.profile.strings.len() as i64 - 1
        })
    }

    pub(super) fn value_type(&mut self, kind: &str, unit: &str) -> proto::ValueType {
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
        let location = |place: &[u32]| {
            if self.locations[place[0] as usize] == 0 {
                self.locations[place[0] as usize] = self.add_location(place.iter().filter_map(|&id| tables.frame(id)));
            }
            self.locations[place[0] as usize]
        };
        places.map(location).collect()
    }

    fn note(&mut self, name: String) -> u64 {
        self.notes.get(&name).copied().unwrap_or_else(|| {
            let id = self.add_location([&Frame { name: name.clone(), ..Frame::default() }]);
            self.notes.insert(name, id);
            id
        })
    }

    fn add_location<'f>(&mut self, place: impl IntoIterator<Item = &'f Frame>) -> u64 {
        let id = self.profile.locations.len() as u64 + 1;
        let mut location = proto::Location { id, ..proto::Location::default() };
        for frame in place {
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
        id
    }
}
