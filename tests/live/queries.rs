//! Filters, groups and diffs of real recordings.
