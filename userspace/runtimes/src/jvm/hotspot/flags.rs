//! A JVM's flags and its version.

use rustc_hash::FxHashMap;

use crate::jvm::hotspot::memory::Memory;
use crate::jvm::hotspot::tables::Tables;

/// JDK 17 has about 1,300.
const MAX_FLAGS: u64 = 8192;

/// The address of each flag's value.
pub(crate) fn flags(tables: &Tables, memory: &impl Memory) -> Option<FxHashMap<String, u64>> {
    let count = memory.word(tables.at("JVMFlag::numFlags")?, 0)?.min(MAX_FLAGS);
    let size = tables.size("JVMFlag").filter(|&size| size > 0)?;
    let name = tables.at("JVMFlag::_name")?;
    let value = tables.at("JVMFlag::_addr")?;
    let entries = memory.bytes(tables.global(memory, "JVMFlag::flags")?, count * size)?;
    let flag = |entry: &[u8]| Some((memory.text(entry.pointer(0, name)?)?, entry.pointer(0, value)?));
    Some(entries.chunks_exact(size as usize).filter_map(flag).collect())
}

/// A name such as `OpenJDK 17.0.18`, and the major version, which is 0 if the JVM does not give it.
pub(crate) fn version(tables: &Tables, memory: &impl Memory) -> (String, u32) {
    let banner = tables.global(memory, "Abstract_VM_Version::_s_internal_vm_info_string");
    identify(&banner.and_then(|text| memory.text(text)).unwrap_or_default())
}

/// From `OpenJDK 64-Bit Server VM (17.0.18+8) for linux-amd64 JRE (17.0.18+8), built on ...`.
fn identify(banner: &str) -> (String, u32) {
    let product = if banner.starts_with("Java HotSpot") { "Java HotSpot" } else { "OpenJDK" };
    let rest = banner.split_once("JRE (").map_or("", |(_, rest)| rest);
    let version = rest.split(|c: char| !c.is_ascii_digit() && c != '.').next().unwrap_or_default();
    let release = version.split('.').next().and_then(|first| first.parse().ok());
    (format!("{product} {version}").trim_end().to_owned(), release.unwrap_or(0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_banner_gives_the_product_and_the_version() {
        let banner =
            "Java HotSpot(TM) 64-Bit Server VM (21.0.2+13-LTS-58) for linux-amd64 JRE (21.0.2+13-LTS-58), built";
        assert_eq!(identify(banner), ("Java HotSpot 21.0.2".into(), 21));
        assert_eq!(identify("OpenJDK 64-Bit Server VM (25-ea) for linux JRE (25-ea)"), ("OpenJDK 25".into(), 25));
        assert_eq!(identify("\x1b["), ("OpenJDK".into(), 0));
    }
}
