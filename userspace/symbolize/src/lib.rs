//! Names code by address and time.
