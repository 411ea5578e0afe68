//! The kinds of chunk.

use prost::Message;

use crate::packed::decode_interval;
use crate::schema::{
    Contents, Definitions, End, Header, HeapSnapshot, Interval, Ledger, Process, Profile, Quality, Timeline,
};
use crate::shape::{self, Shape};

/// The format's version. It goes up only for a change that an older reader would misread, which new chunks and fields
/// are not.
pub const FORMAT_VERSION: u32 = 1;
/// The number of events or definitions that are written per chunk. They stay far below a chunk's size limit.
pub(crate) const BATCH: usize = 4096;

/// The kind of a [`Chunk::Member`], which is stored as an [`Envelope`].
pub(crate) const ENVELOPE: u32 = 20;

/// A chunk inside another. A reader that does not know this kind skips it, and so sees just the main process.
#[derive(Message)]
pub(crate) struct Envelope {
    #[prost(uint32, tag = "1")]
    pub(crate) member: u32,
    #[prost(uint32, tag = "2")]
    pub(crate) kind: u32,
    #[prost(bytes = "vec", tag = "3")]
    pub(crate) message: Vec<u8>,
}

type Decode = fn(&[u8]) -> Result<Chunk, prost::DecodeError>;

macro_rules! chunks {
    (@decoder Interval) => {
        decode_interval
    };
    (@decoder $name:ident) => {
        $name::decode
    };
    ($($number:literal => $name:ident: $shape:ident),* $(,)?) => {
        /// One unit of a recording.
        #[derive(Debug, Clone, PartialEq)]
        #[allow(clippy::large_enum_variant, reason = "chunks are passed on one at a time, and never kept as such")]
        pub enum Chunk {
            $(#[doc = concat!("See [`", stringify!($name), "`].")] $name($name),)*
            /// A chunk of the recording of a further process, by its number in [`crate::Recording::members`].
            Member(u32, Box<Chunk>),
        }

        impl Chunk {
            pub(crate) fn encode(&self) -> (u32, Vec<u8>) {
                match self {
                    $(Self::$name(message) => ($number, message.encode_to_vec()),)*
                    Self::Member(member, chunk) => {
                        let (kind, message) = chunk.encode();
                        (ENVELOPE, Envelope { member: *member, kind, message }.encode_to_vec())
                    }
                }
            }

            /// `None` for a kind that this version does not know.
            pub(crate) fn decoder(kind: u32) -> Option<(Decode, Shape)> {
                match kind {
                    $($number => Some((|bytes| chunks!(@decoder $name)(bytes).map(Self::$name), shape::$shape)),)*
                    _ => None,
                }
            }
        }
    };
}

impl Chunk {
    /// The chunk itself, or the one inside it if it belongs to a further process.
    pub fn inner(&self) -> &Self {
        if let Self::Member(_, inner) = self { inner } else { self }
    }
}

// Never change or reuse a number.
chunks! {
    1 => Header: HEADER,
    2 => Process: PROCESS,
    3 => Definitions: DEFINITIONS,
    4 => Interval: INTERVAL,
    5 => Timeline: TIMELINE,
    6 => HeapSnapshot: HEAP_SNAPSHOT,
    7 => Quality: QUALITY,
    8 => End: END,
    9 => Ledger: LEDGER,
    10 => Profile: PROFILE,
    11 => Contents: CONTENTS,
}
