//! Opens pprof files as recordings.
