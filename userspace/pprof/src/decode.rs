//! Decodes a file's bytes into a [`Profile`].

use std::io::Read;

use flate2::read::MultiGzDecoder;
use prost::Message;
use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};

use crate::error::Error;
use crate::metadata;
use crate::proto::{Label, Profile, Sample};
use crate::size_limit::SizeLimit;

const GZIP: &[u8] = b"\x1f\x8b";
const MAX_BYTES: u64 = 128 << 20;
const SAMPLE_TYPE_TAG: u32 = 1;
const STRINGS_TAG: u32 = 6;
const LAST_TAG: u8 = 15;
/// The most memory that one byte of a message takes once decoded. The worst case is an empty label, which is two bytes.
const GROWTH: usize = size_of::<Label>() / 2;
/// The older text formats: how each begins, which tool writes it, and the advice for the user.
const LEGACY: [(&[u8], &str, &str); 2] = [
    (b"heap profile:", "gperftools", "convert it with `pprof -proto PROGRAM FILE > FILE.pb.gz`"),
    (b"heap_v2/", "jemalloc", "read it with jeprof, or record the process with `--malloc shim`"),
];

/// Whether a file that begins with `start` is for [`import`](crate::import). The format has no signature, but a
/// recording and a .nettrace never pass.
pub fn may_be_pprof(start: &[u8]) -> bool {
    let is_field = |key: &u8| (1..=LAST_TAG).contains(&(key >> 3)) && matches!(key & 7, 0 | 2);
    start.starts_with(GZIP) || start.first().is_some_and(is_field)
}

/// Reads a profile, compressed or not. What is not UTF-8 in its strings becomes U+FFFD.
pub fn decode(input: impl Read) -> Result<Profile, Error> {
    let mut bytes = read_bounded(input)?;
    if bytes.starts_with(GZIP) {
        bytes = read_bounded(MultiGzDecoder::new(&bytes[..])).map_err(|error| match error {
            Error::Io(error) => Error::NotAProfile(format!("gzip: {error}")),
            other => other,
        })?;
    }
    if let Some((_, owner, remedy)) = LEGACY.iter().find(|(start, ..)| bytes.starts_with(start)) {
        return Err(Error::Legacy(owner, remedy));
    }
    let profile = parse(&bytes)?;
    if profile.strings.first().is_none_or(|first| !first.is_empty()) || profile.sample_types.is_empty() {
        return Err(Error::NotAProfile("it has no string table, or no sample type".into()));
    }
    Ok(profile)
}

/// Whether the file is a profile that memsampler did not make from a recording of its own.
pub fn is_from_another_tool(input: impl Read) -> bool {
    match decode(input) {
        Ok(profile) => !profile.strings.iter().any(|text| metadata::value(text, metadata::METRIC).is_some()),
        Err(error) => !matches!(error, Error::NotAProfile(_)),
    }
}

fn read_bounded(input: impl Read) -> Result<Vec<u8>, Error> {
    let mut bytes = Vec::new();
    if input.take(MAX_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_BYTES {
        return Err(Error::TooLarge("it unpacks to more than 128 MiB"));
    }
    Ok(bytes)
}

/// Decodes one field at a time, so that each counts against the size limit before it is allocated.
fn parse(bytes: &[u8]) -> Result<Profile, Error> {
    let mut profile = Profile::default();
    let mut size_limit = SizeLimit::new();
    let mut rest = bytes;
    let mut previous_tag = 0;
    let mut lists_of_sample_types = 0;
    while !rest.is_empty() {
        let start = rest;
        let invalid = |_| Error::NotAProfile(format!("no valid field at byte {}", bytes.len() - start.len()));
        let (tag, wire_type) = decode_key(&mut rest).map_err(invalid)?;
        lists_of_sample_types += usize::from(tag == SAMPLE_TYPE_TAG && previous_tag != tag);
        previous_tag = tag;
        let mut value = rest;
        skip_field(wire_type, tag, &mut rest, DecodeContext::default()).map_err(invalid)?;
        value = &value[..value.len() - rest.len()];
        if (tag, wire_type) == (STRINGS_TAG, WireType::LengthDelimited) {
            decode_varint(&mut value).map_err(invalid)?;
            size_limit.reserve(2 * size_of::<String>() + value.len())?;
            // Go allows any bytes in a label, so invalid UTF-8 is no error.
            profile.strings.push(String::from_utf8_lossy(value).into_owned());
        } else {
            size_limit.reserve(2 * size_of::<Sample>() + GROWTH * value.len())?;
            profile.merge_field(tag, wire_type, &mut value, DecodeContext::default()).map_err(invalid)?;
        }
    }
    // Joined profiles decode as one, whose later samples refer to the wrong strings. Each brings its own sample
    // types, and its own string table, which begins with an empty string.
    if lists_of_sample_types > 1 && profile.strings.iter().filter(|text| text.is_empty()).count() > 1 {
        return Err(Error::Joined);
    }
    Ok(profile)
}
