//! Parca's `WriteRawRequest`, as JSON. Parca drops the labels inside a pprof profile, so each label set is sent as a
//! series of its own.

use base64::prelude::{BASE64_STANDARD, Engine};
use memsampler_recording::schema::Label;
use serde_json::{Value, json};

use super::profile::{Profile, Sample, by_label_set};
use super::request::{MAX_PROFILE_BYTES, Request, compress};
use crate::labels::{LabelNames, value_of};

pub(super) fn request(profile: &Profile<'_>, names: &LabelNames, samples: &[Sample]) -> Option<Request> {
    let mut series = Vec::new();
    let mut capacity = MAX_PROFILE_BYTES;
    let name = [Label::new("__name__", profile.kind.name)];
    for group in by_label_set(samples) {
        let own = names.of_sample(profile.labels(&group[0]));
        let labels = name.iter().chain(&names.infrastructure).chain(&own);
        let labels: Vec<Value> = labels.map(|label| json!({"name": label.key, "value": value_of(label)})).collect();
        let pprof = BASE64_STANDARD.encode(compress(&profile.pprof(group, |_| Vec::new()))?);
        let one = json!({"labels": {"labels": labels}, "samples": [{"rawProfile": pprof}]}).to_string();
        capacity = capacity.checked_sub(one.len())?;
        series.push(one);
    }
    let body = format!(r#"{{"series":[{}],"normalized":false}}"#, series.join(",")).into_bytes();
    Some(Request { body, excess_labels: 0 })
}
