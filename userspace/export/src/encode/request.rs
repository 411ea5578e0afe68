//! What the encoders of all protocols share: a request's limits, its compression and its id.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;

/// The limit before compression. Pyroscope allows 4 MiB, but always answers 429 above its burst of 2 MiB.
pub(super) const MAX_PROFILE_BYTES: usize = 1 << 20;

/// One encoded request.
pub(super) struct Request {
    pub(super) body: Vec<u8>,
    /// How many labels were left out, because the receiver allows no more.
    pub(super) excess_labels: usize,
}

/// Encodes and gzips `message`. Returns `None` if it is larger than [`MAX_PROFILE_BYTES`].
pub(super) fn compress(message: &impl prost::Message) -> Option<Vec<u8>> {
    let bytes = message.encode_to_vec();
    if bytes.len() > MAX_PROFILE_BYTES {
        return None;
    }
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(&bytes).ok()?;
    encoder.finish().ok()
}

/// Returns a random UUID. It is spooled with its request, so a receiver can recognise a retry by it.
pub(super) fn uuid() -> u128 {
    fastrand::u128(..) & !(0xf << 76 | 0x3 << 62) | 0x4 << 76 | 0x2 << 62
}
