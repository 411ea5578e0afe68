//! Turns a window into the bodies of requests.

mod otlp;
mod parca;
mod profile;
mod pyroscope;
mod request;

use memsampler_analysis::{Query, View};
use memsampler_recording::Recording;

use crate::labels::{Dialect, LabelNames};
use crate::settings::Protocol;
use profile::{Profile, Sample};
use request::Request;

/// Pyroscope's limit. It applies to every protocol, since a collector may pass a request on to Pyroscope.
const MAX_SAMPLES: usize = 16_000;

/// The requests for one window, and what had to be left out of them.
#[derive(Default)]
pub(crate) struct Encoded {
    pub(crate) bodies: Vec<Vec<u8>>,
    /// How many samples were each too large for a request.
    pub(crate) oversized_samples: u64,
    /// How many labels were beyond the receiver's limit.
    pub(crate) excess_labels: u64,
}

/// Encodes one request. Returns `None` if the samples do not fit into one.
type Encoder = fn(&Profile<'_>, &LabelNames, &[Sample]) -> Option<Request>;

pub(crate) fn encode(window: &Recording, protocol: Protocol) -> Encoded {
    let (dialect, encoder): (_, Encoder) = match protocol {
        Protocol::Otlp | Protocol::OtlpGrpc => (Dialect::Otlp, otlp::request),
        Protocol::Parca => (Dialect::Plain, parca::request),
        Protocol::Pyroscope => (Dialect::Pyroscope, pyroscope::request),
    };
    let mut encoded = Encoded::default();
    let names = LabelNames::of(window, dialect);
    let query = Query::default();
    // Only a window without a process has no view.
    let Ok(view) = View::new(window, &query) else { return encoded };
    for profile in Profile::all(window, &view) {
        let mut parts: Vec<&[Sample]> = profile.samples.chunks(MAX_SAMPLES).collect();
        while let Some(part) = parts.pop() {
            match encoder(&profile, &names, part) {
                Some(Request { body, excess_labels }) => {
                    encoded.bodies.push(body);
                    encoded.excess_labels += excess_labels as u64;
                }
                None if part.len() == 1 => encoded.oversized_samples += 1,
                None => parts.extend(part.chunks(part.len().div_ceil(2))),
            }
        }
    }
    encoded
}

/// Returns the receiver's reason if it accepted a request but rejected a part of it.
pub(crate) fn rejection(protocol: Protocol, answer: &[u8]) -> Option<String> {
    matches!(protocol, Protocol::Otlp | Protocol::OtlpGrpc).then(|| otlp::rejection(answer)).flatten()
}
