//! What goes wrong around a recording.
