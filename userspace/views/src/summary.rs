//! A view as plain data, for a front end to lay out.
