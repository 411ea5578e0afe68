//! A unary gRPC call, as a POST over HTTP/2: <https://github.com/grpc/grpc/blob/master/doc/PROTOCOL-HTTP2.md>.
//!
//! tonic reads the status. Its client is not used, since the spool holds messages that are gzipped already. That client
//! would compress each of them again at every attempt, on the thread that all connections share.

use std::io::Read;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use flate2::read::GzDecoder;
use hyper::HeaderMap;
use prost::Message;
use tonic::Status;

/// The first byte of a message's prefix. The other four are its length.
const COMPRESSED: u8 = 1;
const PREFIX_BYTES: usize = 5;
const RETRY_INFO: &str = "type.googleapis.com/google.rpc.RetryInfo";

/// `google.rpc.Status`, without the code and the message, which have headers of their own.
#[derive(Message)]
struct Details {
    #[prost(message, repeated, tag = "3")]
    details: Vec<Any>,
}

#[derive(Message)]
struct Any {
    #[prost(string, tag = "1")]
    type_url: String,
    #[prost(bytes = "vec", tag = "2")]
    value: Vec<u8>,
}

#[derive(Message)]
struct RetryInfo {
    #[prost(message, optional, tag = "1")]
    retry_delay: Option<Delay>,
}

#[derive(Message)]
struct Delay {
    #[prost(int64, tag = "1")]
    seconds: i64,
    #[prost(int32, tag = "2")]
    nanos: i32,
}

/// Returns the body of a request whose message is `gzipped`.
pub(super) fn frame(gzipped: &[u8]) -> Vec<u8> {
    let length = gzipped.len() as u32;
    [&[COMPRESSED][..], &length.to_be_bytes(), gzipped].concat()
}

/// Returns the message in the body of a response, up to `limit` bytes of it.
pub(super) fn message(body: &[u8], limit: usize) -> Vec<u8> {
    let Some((prefix, message)) = body.split_at_checked(PREFIX_BYTES) else { return Vec::new() };
    if prefix[0] != COMPRESSED {
        return message.to_vec();
    }
    let mut unpacked = Vec::new();
    // The status has decided the outcome, so an error only cuts the message short.
    let _ = GzDecoder::new(message).take(limit as u64).read_to_end(&mut unpacked);
    unpacked
}

/// Reads the status from a response's trailers, or from its headers if it has nothing else.
pub(super) fn status(fields: &HeaderMap) -> Option<Status> {
    let mut fields = fields.clone();
    // tonic panics at details that are not base64, so they are decoded here.
    let sent = fields.remove(Status::GRPC_STATUS_DETAILS);
    let details = sent.and_then(|text| BASE64_STANDARD_NO_PAD.decode(text.to_str().ok()?.trim_end_matches('=')).ok());
    let status = Status::from_header_map(&fields)?;
    Some(Status::with_details(status.code(), status.message(), details.unwrap_or_default().into()))
}

/// Returns the pause that the receiver asks for, if it invites a retry.
pub(super) fn retry_delay(status: &Status) -> Option<Duration> {
    let details = Details::decode(status.details()).ok()?.details;
    let info = details.iter().find(|detail| detail.type_url == RETRY_INFO)?;
    let delay = RetryInfo::decode(&info.value[..]).ok()?.retry_delay.unwrap_or_default();
    Some(Duration::from_secs(delay.seconds.max(0) as u64) + Duration::from_nanos(delay.nanos.max(0) as u64))
}
