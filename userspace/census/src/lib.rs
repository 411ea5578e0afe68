//! Measures a process from outside.
