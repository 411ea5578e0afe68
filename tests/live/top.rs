//! The live view, in a real terminal.
