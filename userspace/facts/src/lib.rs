//! The plain data that flows between the stages. Times are nanoseconds on `CLOCK_MONOTONIC`.

pub mod runtime;
