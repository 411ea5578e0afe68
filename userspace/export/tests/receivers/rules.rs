//! What Parca and Pyroscope require of a request with their default settings, and what they then store.
//!
//! From Parca's `pkg/normalizer`, and Pyroscope's `pkg/validation`, `pkg/distributor`, `pkg/pprof` and
//! `pkg/model/pprofsplit`, at their commits 3b5647cd9 and 3fe6a457a. It is stricter than they are about the names of labels,
//! since their earlier versions were.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use memsampler_pprof::proto::{Profile, Sample};
use prost::Message;

use crate::mock::Request;
use crate::support::{SECOND, now};

type Labels = BTreeMap<String, String>;

/// One value of one sample.
#[derive(Clone, Debug)]
pub struct Stored {
    pub labels: Labels,
    pub sample_type: String,
    pub time: u64,
    pub duration: u64,
    /// Leaf first.
    pub stack: Vec<String>,
    pub value: i64,
}

fn add_label(labels: &mut Labels, name: &str, value: &str) -> Result<()> {
    let is_valid = name.bytes().all(|c| c.is_ascii_alphanumeric() || c == b'_');
    ensure!(is_valid && name.starts_with(|c: char| !c.is_ascii_digit()), "invalid label name {name}");
    ensure!(labels.insert(name.into(), value.into()).is_none(), "duplicate label name {name}");
    Ok(())
}

fn text(profile: &Profile, index: i64) -> Result<&str> {
    Ok(profile.strings.get(index as usize).context("a string's index is out of range")?)
}

fn valid_profile(bytes: &[u8]) -> Result<Profile> {
    let profile = memsampler_pprof::decode(bytes)?;
    ensure!(text(&profile, 0)?.is_empty() && !profile.sample_types.is_empty() && profile.period_type.is_some());
    let in_order = |ids: Vec<u64>| ids.iter().copied().eq(1..=ids.len() as u64);
    ensure!(in_order(profile.mappings.iter().map(|one| one.id).collect()), "mapping ids are not sequential");
    ensure!(in_order(profile.locations.iter().map(|one| one.id).collect()), "location ids are not sequential");
    ensure!(in_order(profile.functions.iter().map(|one| one.id).collect()), "function ids are not sequential");
    ensure!(profile.locations.iter().all(|one| one.mapping <= profile.mappings.len() as u64));
    ensure!(profile.samples.iter().all(|one| one.values.len() == profile.sample_types.len()));
    Ok(profile)
}

fn store(profile: &Profile, sample: &Sample, labels: &Labels, stored: &mut Vec<Stored>) -> Result<()> {
    let mut stack = Vec::new();
    for id in &sample.locations {
        for line in &profile.locations.get(id.wrapping_sub(1) as usize).context("no such location")?.lines {
            let function = profile.functions.get(line.function.wrapping_sub(1) as usize).context("no such function")?;
            stack.push(text(profile, function.name)?.to_owned());
        }
    }
    let time = profile.time_nanos as u64;
    let duration = profile.duration_nanos as u64;
    for (kind, &value) in profile.sample_types.iter().zip(&sample.values).filter(|(_, value)| **value != 0) {
        let sample_type = text(profile, kind.kind)?.to_owned();
        stored.push(Stored { labels: labels.clone(), sample_type, time, duration, stack: stack.clone(), value });
    }
    Ok(())
}

fn parca(body: &[u8]) -> Result<Vec<Stored>> {
    ensure!(body.len() <= 64 << 20, "the request is too large");
    let (request, mut stored): (serde_json::Value, _) = (serde_json::from_slice(body)?, Vec::new());
    for series in request["series"].as_array().context("no series")? {
        let mut labels = Labels::new();
        for label in series["labels"]["labels"].as_array().context("no labels")? {
            add_label(&mut labels, label["name"].as_str().context("name")?, label["value"].as_str().context("value")?)?;
        }
        ensure!(labels.get("__name__").is_some_and(|name| !name.is_empty()), "missing __name__");
        for raw in series["samples"].as_array().context("no samples")? {
            let profile = valid_profile(&BASE64_STANDARD.decode(raw["rawProfile"].as_str().context("no profile")?)?)?;
            // The profile's own labels are not stored.
            profile.samples.iter().try_for_each(|sample| store(&profile, sample, &labels, &mut stored))?;
        }
    }
    Ok(stored)
}

/// A `PushRequest`, and a `LabelPair` or a `RawSample` too: all have two fields of bytes.
#[derive(Message)]
struct Fields {
    #[prost(bytes = "vec", repeated, tag = "1")]
    first: Vec<Vec<u8>>,
    #[prost(bytes = "vec", repeated, tag = "2")]
    second: Vec<Vec<u8>>,
}

fn pyroscope_profile(raw: &Fields, series: &Labels, stored: &mut Vec<Stored>) -> Result<()> {
    ensure!(String::from_utf8(raw.second.concat())?.split('-').map(str::len).eq([8, 4, 4, 4, 12]), "the ID is no UUID");
    let profile = valid_profile(&raw.first.concat())?;
    ensure!(profile.encoded_len() <= 2 << 20, "the profile is above the rate limit's burst");
    ensure!(profile.samples.len() <= 16_000, "too many samples");
    let window = now() - 3600 * SECOND..now() + 600 * SECOND;
    ensure!(window.contains(&(profile.time_nanos as u64)), "the profile is outside the ingestion window");
    for kind in &profile.sample_types {
        let name = text(&profile, kind.kind)?;
        ensure!(!name.contains('-'), "sample type contains -");
        ensure!(!name.starts_with("alloc_") || series.get("__delta__").is_some_and(|delta| delta == "false"));
    }
    for sample in profile.samples.iter().filter(|sample| sample.values.iter().all(|&value| value >= 0)) {
        ensure!(sample.labels.len() <= 100, "too many labels in a sample");
        let mut labels = series.clone();
        for label in sample.labels.iter().filter(|label| label.text != 0) {
            add_label(&mut labels, text(&profile, label.key)?, text(&profile, label.text)?)?;
        }
        // These never become labels of a series.
        labels.retain(|name, _| !["profile_id", "span_id", "trace_id"].contains(&name.as_str()));
        ensure!(labels.len() <= 30, "too many labels");
        ensure!(labels.iter().all(|(name, value)| name.len() <= 1024 && value.len() <= 2048), "a label is too long");
        // Of a deep stack it keeps the root's end, and says nothing.
        let locations = sample.locations[sample.locations.len().saturating_sub(1000)..].to_vec();
        store(&profile, &Sample { locations, ..sample.clone() }, &labels, stored)?;
    }
    Ok(())
}

fn pyroscope(body: &[u8]) -> Result<Vec<Stored>> {
    let mut stored = Vec::new();
    for series in Fields::decode(body)?.first {
        let series = Fields::decode(&series[..])?;
        let mut labels = Labels::new();
        for pair in series.first {
            let pair = Fields::decode(&pair[..])?;
            add_label(&mut labels, str::from_utf8(&pair.first.concat())?, str::from_utf8(&pair.second.concat())?)?;
        }
        ensure!(["__name__", "service_name"].iter().all(|name| labels.get(*name).is_some_and(|one| !one.is_empty())));
        for raw in series.second {
            pyroscope_profile(&Fields::decode(&raw[..])?, &labels, &mut stored)?;
        }
    }
    Ok(stored)
}

pub fn receive(request: &Request) -> Result<Vec<Stored>> {
    ensure!(!request.headers.contains_key("content-encoding"));
    match (request.target.split('?').next().unwrap(), request.headers["content-type"].as_str()) {
        ("/api/profiles/writeraw", "application/json") => parca(&request.body),
        ("/push.v1.PusherService/Push", "application/proto") => pyroscope(&request.body),
        other => bail!("there is no route for {other:?}"),
    }
}
