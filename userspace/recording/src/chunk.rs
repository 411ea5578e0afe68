//! The kinds of chunk.

use prost::Message;

use crate::schema::{Definitions, End, Header, HeapSnapshot, Interval, Ledger, Process, Profile, Quality, Timeline};

macro_rules! chunks {
    ($($number:literal => $name:ident),* $(,)?) => {
        /// One unit of a recording.
        #[derive(Debug, Clone, PartialEq)]
        pub enum Chunk {
            $(#[doc = concat!("See [`", stringify!($name), "`].")] $name($name)),*
        }

        impl Chunk {
            pub(crate) fn encode(&self) -> (u32, Vec<u8>) {
                match self {
                    $(Self::$name(message) => ($number, message.encode_to_vec())),*
                }
            }

            /// `None` for a kind that this version does not know.
            pub(crate) fn decoder(kind: u32) -> Option<fn(&[u8]) -> Result<Self, prost::DecodeError>> {
                match kind {
                    $($number => Some(|bytes| $name::decode(bytes).map(Self::$name)),)*
                    _ => None,
                }
            }
        }
    };
}

// Never change or reuse a number.
chunks! {
    1 => Header,
    2 => Process,
    3 => Definitions,
    4 => Interval,
    5 => Timeline,
    6 => HeapSnapshot,
    7 => Quality,
    8 => End,
    9 => Ledger,
    10 => Profile,
}
