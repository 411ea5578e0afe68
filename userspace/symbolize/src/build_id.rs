//! Build ids in file names, URLs and messages.

pub(crate) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Returns the path of a debug file relative to a folder such as `/usr/lib/debug`, unless the id is empty.
pub(crate) fn debug_file_path(build_id: &[u8]) -> Option<String> {
    let (first, rest) = build_id.split_first()?;
    Some(format!(".build-id/{first:02x}/{}.debug", hex(rest)))
}
