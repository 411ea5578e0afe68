//! Sends profiles to the systems that store them, and serves metrics.
