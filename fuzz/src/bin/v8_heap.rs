#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| memsampler_runtimes::fuzz::v8_heap(bytes));
