//! Names for stripped libraries.
