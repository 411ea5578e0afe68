//! Labels on their way through pprof files.
