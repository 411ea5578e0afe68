//! Java programs.
