//! Reports on a recording.
