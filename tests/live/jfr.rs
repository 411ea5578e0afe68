//! Flight Recorder files, read by the JDK and by async-profiler.
