//! The graph of a managed heap, and what holds each object.
