//! Finds V8 among a target's files, and reads the constants that it exports for debuggers.

use std::collections::BTreeMap;

use memsampler_process::{Mapping, TargetView};

use crate::api::elf::Elf;

const MAJOR: &str = "_ZN2v88internal7Version6major_E";
const MINOR: &str = "_ZN2v88internal7Version6minor_E";
/// Five times what V8 has.
const MAX_CONSTANTS: usize = 4096;

/// A program or library that holds V8.
pub(super) struct Binary {
    /// V8's major and minor version.
    pub version: (u32, u32),
    pub constants: Constants,
}

/// The `v8dbg_` constants, under the parts of their names that stay the same from one release to the next.
///
/// `type_Map__MAP_TYPE` is `MAP_TYPE`, and `class_JSFunction__shared__SharedFunctionInfo` is `JSFunction::shared`.
#[derive(Default)]
pub(super) struct Constants(pub BTreeMap<String, u32>);

/// The code of the files that may hold V8. The program counts whatever its name, since Node is often bundled.
pub(super) fn candidates<'a>(target: &TargetView<'a>) -> impl Iterator<Item = &'a Mapping> {
    let may_hold_v8 = |code: &&Mapping| target.is_program(code) || code.file_name().starts_with("libnode");
    target.mappings.iter().filter(|mapping| mapping.executable && !mapping.is_anonymous()).filter(may_hold_v8)
}

impl Binary {
    pub fn open(target: &TargetView<'_>, code: &Mapping) -> Option<Self> {
        Self::of(&Elf::open(target.files, code)?)
    }

    pub fn of(elf: &Elf) -> Option<Self> {
        // V8 maps a part of its code a second time, so a mapping does not tell where the file's data is in the process.
        let number_at = |address| Some(u32::from_ne_bytes(elf.constant_at(address, 4)?.try_into().ok()?));
        let number = |name| number_at(elf.address_of(name)?);
        // A variable that is zero takes no room in the file.
        let version = (number(MAJOR)?, number(MINOR).unwrap_or(0));
        let symbols = elf.symbols_after("v8dbg_").filter(|(name, _)| is_wanted(name)).take(MAX_CONSTANTS);
        let values = symbols.filter_map(|(name, address)| Some((stable_name(name), number_at(address)?)));
        Some(Self { version, constants: Constants(values.collect()) })
    }
}

impl Constants {
    pub fn get(&self, name: &str) -> Option<u32> {
        self.0.get(name).copied()
    }
}

fn is_wanted(name: &str) -> bool {
    !name.starts_with("parent_") && !name.starts_with("frametype_")
}

fn stable_name(name: &str) -> String {
    let mut parts = name.split("__");
    match (parts.next(), parts.next()) {
        (Some(class), Some(member)) => match class.strip_prefix("class_") {
            Some(class) => format!("{class}::{member}"),
            None => member.to_owned(),
        },
        _ => name.to_owned(),
    }
}
