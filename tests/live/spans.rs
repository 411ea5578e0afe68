//! Events and spans from application code.
