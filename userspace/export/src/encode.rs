//! Turns a window into the bodies of requests.

mod otlp;
mod parca;
mod profile;
mod pyroscope;

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use memsampler_recording::Recording;
use memsampler_views::{Query, View};

use crate::Protocol;
use crate::labels::{Dialect, Names};
use profile::{Profile, Sample};

/// Pyroscope's limit. It holds for all, since a collector may pass a request on to it.
const MAX_SAMPLES: usize = 16_000;
/// Before compression. Pyroscope allows 4 MiB, but answers 429 for ever to a profile above its burst of 2 MiB.
const MAX_PROFILE_BYTES: usize = 1 << 20;

/// What a window became.
#[derive(Default)]
pub(crate) struct Encoded {
    pub(crate) bodies: Vec<Vec<u8>>,
    /// Samples that alone are too large for a request.
    pub(crate) oversized_samples: u64,
    /// Labels beyond the receiver's limit.
    pub(crate) excess_labels: u64,
}

/// A request, and how many labels were left out of it.
type Body = (Vec<u8>, usize);
/// Gives nothing if the samples do not fit one request.
type Encoder = fn(&Profile<'_>, &Names, &[Sample]) -> Option<Body>;

pub(crate) fn encode(window: &Recording, protocol: Protocol) -> Encoded {
    let (dialect, encoder): (_, Encoder) = match protocol {
        Protocol::Otlp => (Dialect::Otlp, otlp::request),
        Protocol::Parca => (Dialect::Plain, parca::request),
        Protocol::Pyroscope => (Dialect::Pyroscope, pyroscope::request),
    };
    let mut encoded = Encoded::default();
    let names = Names::of(window, dialect);
    let query = Query::default();
    // Only a window without a process has no view.
    let Ok(view) = View::new(window, &query) else { return encoded };
    for profile in Profile::all(window, &view) {
        let mut parts: Vec<&[Sample]> = profile.samples.chunks(MAX_SAMPLES).collect();
        while let Some(part) = parts.pop() {
            match encoder(&profile, &names, part) {
                Some((body, excess_labels)) => {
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

/// What the receiver says that it left out of a request that it accepted.
pub(crate) fn rejection(protocol: Protocol, answer: &[u8]) -> Option<String> {
    (protocol == Protocol::Otlp).then(|| otlp::rejection(answer)).flatten()
}

/// Nothing if it is above the limit.
fn compressed(message: &impl prost::Message) -> Option<Vec<u8>> {
    let bytes = Some(message.encode_to_vec()).filter(|bytes| bytes.len() <= MAX_PROFILE_BYTES)?;
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(&bytes).and_then(|()| encoder.finish()).ok()
}

/// A random UUID. It is spooled with its request, so a receiver can tell a retry by it.
fn uuid() -> u128 {
    fastrand::u128(..) & !(0xf << 76 | 0x3 << 62) | 0x4 << 76 | 0x2 << 62
}
