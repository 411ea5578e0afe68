//! Events and spans for memsampler.
