//! Mono. Its names come from a perf map.

mod advice;
mod own_frames;

use memsampler_process::Mapping;

use crate::api::descriptor::Runtime;
use crate::api::detection::{Detection, Identity, parse_version};
use crate::api::elf::Elf;
use crate::api::names::{Label, Name, Names};

const TITLE: &str = "Mono";
const HOW_TO_ENABLE: &str = "Mono's methods have no names; restart it with --jitmap, which MONO_ENV_OPTIONS takes too";

pub(crate) static RUNTIME: Runtime = Runtime {
    detection: Detection {
        label: Some("mono"),
        label_files: &["mono-sgen", "mono", "libmonosgen-"],
        identify,
        library_prefixes: &["libmono"],
        ..Detection::NONE
    },
    names: Names { parse_label, keeps_perf_map_open: true, how_to_enable: |_| Some(HOW_TO_ENABLE), ..Names::NONE },
    ..Runtime::new(&[TITLE], own_frames::OWN_FRAMES, advice::ADVICE)
};

fn identify(binary: &Elf, _: &Mapping) -> Option<Identity> {
    binary.address_of("mono_jit_init")?;
    Some(Identity::new(TITLE, binary.section(".rodata", 4 << 20).and_then(|constants| version(&constants))))
}

/// Mono exports no version, but it is the one constant of four numbers that is no network address or assembly version.
fn version(constants: &[u8]) -> Option<String> {
    let is_version = |text: &&[u8]| {
        matches!(text, [b'4'..=b'9', b'.', ..])
            && !text.ends_with(b".0.0")
            && text.split(|&byte| byte == b'.').map(|part| part.iter().all(u8::is_ascii_digit)).eq([true; 4])
    };
    parse_version(constants.split(|&byte| byte == 0).find(is_version)?)
}

/// Parses `Shop.Cart:Checkout (int,string)`, or `(wrapper managed-to-native) Shop.Native:malloc (intptr)`.
fn parse_label(label: &str) -> Option<Label<'_>> {
    let wrapped = label.strip_prefix("(wrapper ").and_then(|rest| rest.split_once(") ")).map(|(_, method)| method);
    let (head, parameters) = wrapped.unwrap_or(label).strip_suffix(')')?.split_once(" (")?;
    let (owner, method) = head.split_once(':').filter(|(_, method)| !method.starts_with(':'))?;
    let text = format!("{owner}.{method}({})", parameters.replace(", ", ",").replace(',', ", ")).replace('/', ".");
    // The number of a type's parameters follows a backtick.
    let mut parts = text.split('`');
    let first = parts.next().unwrap_or_default().to_owned();
    let text = parts.fold(first, |text, part| text + part.trim_start_matches(|c: char| c.is_ascii_digit()));
    Some(Label::from(if wrapped.is_some() { Name::stub(text) } else { Name::function(text) }))
}
