//! The completions and the manual page.
