//! Notices the changes in a process after which it cannot be followed as before.
