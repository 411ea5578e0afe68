//! Names for stripped libraries, found after the recording.
