#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    memsampler_allocators::fuzz_mimalloc(bytes);
    memsampler_allocators::fuzz_musl(bytes);
    memsampler_allocators::fuzz_tcmalloc(bytes);
});
