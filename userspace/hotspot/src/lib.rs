//! Reads a HotSpot JVM's own tables from outside.
