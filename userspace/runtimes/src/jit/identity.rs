//! Which runtime a process has, of those that cannot be asked.

use memsampler_process::{FileId, Mapping, Process, TargetMemory};

use super::elf::Elf;
use crate::cursor::Cursor;

const LIBRARIES: [&str; 3] = ["libnode", "libpython", "libmono"];
const MAX_FILES: usize = 16;
/// Its first field is a `std::string` with Node's version.
const NODE_METADATA: &str = "_ZN4node11per_process8metadataE";
const MAX_VERSION: usize = 40;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Node,
    Python,
    Mono,
    Go,
    NativeAot,
}

impl Kind {
    /// Whether it compiles code, and then keeps its perf map open if it writes one.
    pub fn holds_its_map(self) -> bool {
        matches!(self, Self::Node | Self::Python | Self::Mono)
    }

    fn name(self) -> &'static str {
        match self {
            Self::Node => "Node.js",
            Self::Python => "Python",
            Self::Mono => "Mono",
            Self::Go => "Go",
            Self::NativeAot => ".NET NativeAOT",
        }
    }
}

#[derive(Default)]
pub(super) struct Identifier {
    examined: Vec<FileId>,
    found: Option<(Kind, Option<String>)>,
    /// Node fills in its version while it starts.
    node_metadata: Option<u64>,
}

impl Identifier {
    pub fn kind(&self) -> Option<Kind> {
        self.found.as_ref().map(|(kind, _)| *kind)
    }

    /// The runtime's name and version, whenever there is news of them.
    pub fn look(&mut self, process: &Process, mappings: &[Mapping]) -> Option<String> {
        let before = self.found.clone();
        if self.found.is_none() {
            self.found = self.examine_new_files(process, mappings);
        }
        let (kind, version) = self.found.as_mut()?;
        if version.is_none() {
            *version = self.node_metadata.and_then(|address| node_version(process, address));
        }
        let name = version.as_ref().map_or(kind.name().to_owned(), |version| format!("{} {version}", kind.name()));
        (self.found != before).then_some(name)
    }

    fn examine_new_files(&mut self, process: &Process, mappings: &[Mapping]) -> Option<(Kind, Option<String>)> {
        let start_of_code = process.stat_field(26).ok()?;
        let is_library = |mapping: &Mapping| LIBRARIES.iter().any(|start| mapping.file_name().starts_with(start));
        let code = || mappings.iter().filter(|mapping| mapping.executable && !mapping.is_anonymous());
        for candidate in code().filter(|mapping| mapping.contains(start_of_code) || is_library(mapping)) {
            if self.examined.len() >= MAX_FILES || self.examined.contains(&candidate.file) {
                continue;
            }
            self.examined.push(candidate.file);
            // V8 maps a part of its own code a second time.
            let largest =
                code().filter(|mapping| mapping.file == candidate.file).max_by_key(|mapping| mapping.size())?;
            let Some(binary) = Elf::open(process, largest) else { continue };
            self.node_metadata = binary.address_of(NODE_METADATA);
            if let Some(found) = self.node_metadata.map(|_| (Kind::Node, None)).or_else(|| examine(&binary, largest)) {
                return Some(found);
            }
        }
        None
    }

    /// For a runtime that writes no names.
    pub fn how_to_get_names(&self) -> Option<&'static str> {
        let (kind, version) = self.found.as_ref()?;
        let python_minor =
            version.as_ref().and_then(|version| version.strip_prefix("3.")?.split('.').next()?.parse().ok());
        Some(match (kind, python_minor.unwrap_or(0u32)) {
            (Kind::Node, _) => {
                "JavaScript functions have no names; restart Node with --perf-basic-prof \
                 --interpreted-frames-native-stack, which NODE_OPTIONS takes too"
            }
            (Kind::Python, 14..) => {
                "Python functions have no names; have it run `import sys; sys.activate_stack_trampoline('perf')`, which \
                 sys.remote_exec(PID, FILE) does from outside, or restart it with -X perf or PYTHONPERFSUPPORT=1"
            }
            (Kind::Python, 12..) => {
                "Python functions have no names; restart it with -X perf or PYTHONPERFSUPPORT=1, or have it call \
                 sys.activate_stack_trampoline('perf')"
            }
            (Kind::Python, _) => "Python functions have no names; that takes Python 3.12 or later, with -X perf",
            (Kind::Mono, _) => {
                "Mono's methods have no names; restart it with --jitmap, which MONO_ENV_OPTIONS takes too"
            }
            (Kind::Go | Kind::NativeAot, _) => return None,
        })
    }
}

fn examine(binary: &Elf, mapping: &Mapping) -> Option<(Kind, Option<String>)> {
    if binary.address_of("Py_Initialize").is_some() {
        let exact = binary.constant("Py_Version", 4).map(|bytes| format!("{}.{}.{}", bytes[3], bytes[2], bytes[1]));
        // Before 3.11 there is only the file's name.
        let by_name = || version(mapping.file_name().split_once("python")?.1.split(".so").next()?.as_bytes());
        Some((Kind::Python, exact.or_else(by_name)))
    } else if binary.address_of("mono_jit_init").is_some() {
        Some((Kind::Mono, binary.section(".rodata", 4 << 20).and_then(|constants| mono_version(&constants))))
    } else if let Some(info) = binary.section(".go.buildinfo", 128) {
        Some((Kind::Go, go_version(&info)))
    } else {
        binary.section("__managedcode", 0).map(|_| (Kind::NativeAot, None))
    }
}

fn version(bytes: &[u8]) -> Option<String> {
    let is_plain = bytes.iter().all(|byte| byte.is_ascii_alphanumeric() || b".-".contains(byte));
    (is_plain && bytes.len() <= MAX_VERSION && bytes.first()?.is_ascii_digit())
        .then(|| String::from_utf8_lossy(bytes).into())
}

fn node_version(process: &Process, metadata: u64) -> Option<String> {
    let memory = process.memory().ok()?;
    let mut string = [0; 16];
    memory.read_exact(metadata, &mut string)?;
    let mut cursor = Cursor::new(&string);
    let address = cursor.u64()?;
    let mut room = [0; MAX_VERSION];
    let text = room.get_mut(..cursor.u64()? as usize)?;
    memory.read_exact(address, text)?;
    version(text)
}

/// Mono exports no version, but it is the one constant of four numbers that is no network address or assembly version.
fn mono_version(constants: &[u8]) -> Option<String> {
    let is_version = |text: &&[u8]| {
        matches!(text, [b'4'..=b'9', b'.', ..])
            && !text.ends_with(b".0.0")
            && text.split(|&byte| byte == b'.').map(|part| part.iter().all(u8::is_ascii_digit)).eq([true; 4])
    };
    version(constants.split(|&byte| byte == 0).find(is_version)?)
}

/// Since Go 1.18 the version follows a header of 32 bytes, after its length.
fn go_version(info: &[u8]) -> Option<String> {
    let mut cursor = Cursor::new(info);
    let length = cursor.skip(32)?.varint()?;
    version(cursor.bytes(length as usize)?.strip_prefix(b"go")?.split(|&byte| byte == b' ').next()?)
}
