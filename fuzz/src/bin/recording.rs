#![no_main]

use libfuzzer_sys::{fuzz_mutator, fuzz_target, fuzzer_mutate};

#[path = "../recording.rs"]
mod recording;

fuzz_target!(|file: &[u8]| {
    recording::report(file);
});

fuzz_mutator!(|file: &mut [u8], size: usize, most: usize, seed: u32| {
    let change = |message: &mut Vec<u8>| {
        let length = message.len();
        message.resize(length + 64, 0);
        let length = fuzzer_mutate(message, length, length + 64);
        message.truncate(length);
    };
    // Now and then the container itself is changed.
    match recording::mutated(&file[..size], seed, change).filter(|new| new.len() <= most && seed % 16 != 2) {
        Some(new) => {
            file[..new.len()].copy_from_slice(&new);
            new.len()
        }
        None => fuzzer_mutate(file, size, most),
    }
});
