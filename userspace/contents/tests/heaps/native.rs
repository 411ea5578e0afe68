//! Types, holders and lost blocks of native programs.
