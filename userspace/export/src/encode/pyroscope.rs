//! Pyroscope's `PushRequest`. It may keep some profiles of a request and refuse others, so a request holds just one:
//! a retry then repeats nothing that was kept.

use memsampler_recording::schema::Label;
use prost::Message;

use super::profile::{Profile, Sample};
use super::request::{Request, compress, uuid};
use crate::labels::{LabelNames, value_of};

/// Pyroscope's limit on the labels of a series, which include those of its samples.
const MAX_LABELS: usize = 30;
const KEPT_FOR_SAMPLES: usize = 5;

#[derive(Message)]
struct PushRequest {
    #[prost(message, repeated, tag = "1")]
    series: Vec<Series>,
}

#[derive(Message)]
struct Series {
    /// A `LabelPair` has the tags of a [`Label`] with text.
    #[prost(message, repeated, tag = "1")]
    labels: Vec<Label>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<RawSample>,
}

#[derive(Message)]
struct RawSample {
    #[prost(bytes = "vec", tag = "1")]
    raw_profile: Vec<u8>,
    #[prost(string, tag = "2")]
    id: String,
}

pub(super) fn request(profile: &Profile<'_>, names: &LabelNames, samples: &[Sample]) -> Option<Request> {
    let mut excess = 0;
    // Pyroscope removes numeric labels.
    let mut as_text = |labels: &[Label], capacity: usize| -> Vec<Label> {
        excess += labels.len().saturating_sub(capacity);
        labels.iter().take(capacity).map(|label| Label::new(&label.key, value_of(label))).collect()
    };
    // Without `__delta__`, Pyroscope takes `alloc_space` for a running total and subtracts the previous value.
    let fixed = [Label::new("__name__", profile.kind.name), Label::new("__delta__", "false")];
    let labels = as_text(&[&fixed[..], &names.infrastructure].concat(), MAX_LABELS - KEPT_FOR_SAMPLES);
    let raw_profile =
        compress(&profile.pprof(samples, |own| as_text(&names.of_sample(own), MAX_LABELS - labels.len())))?;
    let hex = format!("{:032x}", uuid());
    let id = [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-");
    let series = vec![Series { labels, samples: vec![RawSample { raw_profile, id }] }];
    Some(Request { body: PushRequest { series }.encode_to_vec(), excess_labels: excess })
}
