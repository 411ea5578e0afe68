//! Turns copied stacks into return addresses.
