//! The .msrec file format.
