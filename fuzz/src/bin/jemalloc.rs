#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| memsampler_allocators::fuzz_jemalloc(bytes));
