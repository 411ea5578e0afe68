#![no_main]

use std::io::Write;

use memsampler_contents::{Request, look};
use memsampler_process::Core;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(bytes).unwrap();
    // An empty sysroot keeps the paths in the input away from this machine's files.
    let sysroot = tempfile::tempdir().unwrap();
    let Ok(core) = Core::read(file, Some(sysroot.path())) else { return };
    core.warnings();
    memsampler_census::census_of_core(&core).ledger(|_| Vec::new());
    look(&core.view(), &Request { is_partial: core.is_partial(), ..Request::default() });
});
