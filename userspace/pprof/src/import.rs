//! Converts a profile into a recording.

use std::collections::HashMap;
use std::io::Read;

use memsampler_recording::schema::{
    End, Header, HeapSnapshot, Interval, Label, LabelSet, Metric, Process, Profile, Quality, SampleType,
};
use memsampler_recording::{Chunk, Recording, limits};

use crate::decode::decode;
use crate::error::Error;
use crate::size_limit::{SizeLimit, StringTable};
use crate::stacks::Stacks;
use crate::{metadata, metrics, proto};

/// The value of `Header::imported_from` in a recording that was converted from a profile.
pub const FORMAT: &str = "pprof";
const PROCESS: u32 = 1;

/// Reads a pprof file, compressed or not, as the recording of one process with this name.
pub fn import(input: impl Read, name: &str) -> Result<Recording, Error> {
    let file = decode(input)?;
    let mut strings = StringTable { table: &file.strings, size_limit: SizeLimit::new() };
    let mut profile = describe(&file, &mut strings)?;
    let own_metric = metadata::metric(&profile.comments);
    let mut stacks = Stacks::new(&file, &mut strings, own_metric)?;
    let mut label_sets = add_samples(&mut profile, &file, &mut stacks, &mut strings)?;
    let labels = metadata::take_infrastructure(&mut profile.comments, &mut label_sets);
    let mut definitions = stacks.definitions;
    definitions.label_sets = label_sets.into_iter().map(|labels| LabelSet { labels }).collect();

    let metrics::Metrics { changes, cpu_period, default_metric, notes: mut warnings } =
        metrics::read(&profile, own_metric);
    profile.default_metric = default_metric.map(i32::from);
    if file.strings.iter().any(|text| text.contains(char::REPLACEMENT_CHARACTER)) {
        warnings.push("Some of its text was not UTF-8, and has U+FFFD in those places.".into());
    }
    if own_metric.is_some() {
        // These are the warnings of the report that wrote it.
        let shown = profile.comments.iter().filter(|comment| !comment.starts_with('#'));
        warnings.extend(shown.take(48).map(|comment| format!("When it was written: {comment:.400}")));
    }

    let wall_clock = file.time_nanos.max(0) as u64;
    let end = file.duration_nanos.max(0) as u64;
    let header = Header { wall_clock, labels, cpu_period, imported_from: FORMAT.into(), ..Header::default() };
    let (retained, changes): (Vec<_>, _) = changes.into_iter().partition(|changes| changes.metric() == Metric::GcLive);
    let snapshot = |retained| HeapSnapshot { process: PROCESS, retained: Some(retained), ..HeapSnapshot::default() };
    let chunks = [
        Chunk::Header(Header { writer: concat!("memsampler ", env!("CARGO_PKG_VERSION")).into(), ..header }),
        Chunk::Process(Process { id: PROCESS, comm: name.to_owned(), ..Process::default() }),
        Chunk::Definitions(definitions),
        Chunk::Interval(Interval { process: PROCESS, end, changes, ..Interval::default() }),
        Chunk::Profile(profile),
        Chunk::Quality(Quality {
            process: PROCESS,
            samples: file.samples.len() as u64,
            warnings,
            ..Quality::default()
        }),
        Chunk::End(End { time: end }),
    ];
    let mut recording = Recording::default();
    let mut chunks = chunks.into_iter().chain(retained.into_iter().map(snapshot).map(Chunk::HeapSnapshot));
    chunks.try_for_each(|chunk| recording.add(chunk)).map_err(|error| Error::Damaged(error.into()))?;
    limits::check(&recording.tables).map_err(Error::TooLarge)?;
    Ok(recording)
}

/// Converts everything but the samples.
fn describe(file: &proto::Profile, strings: &mut StringTable<'_>) -> Result<Profile, Error> {
    let mut sample_type = |kind: &proto::ValueType| {
        Ok::<_, Error>(SampleType { name: strings.copy(kind.kind)?, unit: strings.copy(kind.unit)? })
    };
    Ok(Profile {
        process: PROCESS,
        sample_types: file.sample_types.iter().map(&mut sample_type).collect::<Result<_, _>>()?,
        period_type: file.period_type.as_ref().map(sample_type).transpose()?,
        period: file.period,
        default_sample_type: strings.copy(file.default_sample_type)?,
        drop_frames: strings.copy(file.drop_frames)?,
        keep_frames: strings.copy(file.keep_frames)?,
        comments: file.comments.iter().map(|&comment| strings.copy(comment)).collect::<Result<_, _>>()?,
        ..Profile::default()
    })
}

/// Returns the label sets that the samples refer to.
fn add_samples(
    profile: &mut Profile,
    file: &proto::Profile,
    stacks: &mut Stacks,
    strings: &mut StringTable<'_>,
) -> Result<Vec<Vec<Label>>, Error> {
    let mut sets = Vec::new();
    let mut numbers = HashMap::new();
    for (index, sample) in file.samples.iter().enumerate() {
        let values = sample.values.len();
        let types = file.sample_types.len();
        if values != types {
            return Err(Error::Damaged(format!("sample {index} has {values} values for {types} sample types")));
        }
        let labels: Vec<Label> = sample.labels.iter().map(|raw| label(raw, strings)).collect::<Result<_, _>>()?;
        profile.label_sets.push(*numbers.entry(labels).or_insert_with_key(|labels| {
            sets.push(labels.clone());
            sets.len() as u32
        }));
        profile.stacks.push(stacks.number(&sample.locations, &mut strings.size_limit)?);
        profile.values.extend(&sample.values);
    }
    Ok(sets)
}

/// The format cannot tell an empty text from a 0 without a unit. Either is written back as it came.
fn label(raw: &proto::Label, strings: &mut StringTable<'_>) -> Result<Label, Error> {
    let number = Some(raw.number).filter(|_| raw.text == 0 && (raw.number, raw.unit) != (0, 0));
    let text = strings.copy(if number.is_some() { raw.unit } else { raw.text })?;
    Ok(Label { key: strings.copy(raw.key)?, text, number })
}
