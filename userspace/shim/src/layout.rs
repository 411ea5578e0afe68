//! Offsets from the start of the library, which the build script reads from it. In its code they are file offsets too.

include!(concat!(env!("OUT_DIR"), "/layout.rs"));
