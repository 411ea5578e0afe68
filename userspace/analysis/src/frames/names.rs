//! The names under which frames are shown.

use std::borrow::Cow;

use memsampler_facts::FrameKind;
use memsampler_recording::Tables;
use memsampler_recording::schema::Frame;

/// The name that stands in for a stack without frames.
pub const NO_STACK: &str = "[no stack]";

/// Whether the frame is a function of a script, which has a file and no list of parameters. Only the file says whose
/// code it is.
pub fn is_script(frame: &Frame) -> bool {
    frame.kind() == FrameKind::Managed && !frame.file.is_empty() && !frame.name.contains('(')
}

/// The last component of a Unix or Windows path, without the kernel's mark for a deleted file.
pub fn file_name(mut path: &str) -> &str {
    while let Some(rest) = path.strip_suffix(" (deleted)") {
        path = rest;
    }
    path.bytes().rposition(|byte| matches!(byte, b'/' | b'\\')).map_or(path, |slash| &path[slash + 1..])
}

/// The name of the file that holds the frame's code.
pub fn module_name<'a>(tables: &'a Tables, frame: &Frame) -> Option<&'a str> {
    tables.module_of(frame).map(|module| file_name(&module.path))
}

/// The frame's name, or else where it is.
pub fn name<'a>(tables: &Tables, frame: &'a Frame) -> Cow<'a, str> {
    match module_name(tables, frame) {
        _ if !frame.name.is_empty() => frame.name.as_str().into(),
        // A diff joins a file's nameless frames into one, which has no offset.
        module if frame.offset == 0 => module.unwrap_or("[jit]").to_owned().into(),
        Some(module) => format!("{module}+{:#x}", frame.offset).into(),
        None => format!("[jit]+{:#x}", frame.offset).into(),
    }
}

/// Such as `Cart.cs:12`. Some interpreters give only the file.
pub fn source(frame: &Frame) -> Option<String> {
    match (file_name(&frame.file), frame.line) {
        ("", _) => None,
        (file, 0) => is_script(frame).then(|| file.to_owned()),
        (file, line) => Some(format!("{file}:{line}")),
    }
}

/// What precedes the last `parts` parts of a managed name, such as its type and method.
pub fn namespace(name: &str, parts: usize) -> Option<&str> {
    let member = name.split('(').next()?.split(".{").next()?;
    // Type arguments have dots of their own, and so do `.ctor` and `.cctor`.
    let mut depth = 0;
    let dots = member.char_indices().rev().filter(|&(index, c)| {
        depth += i32::from(c == '>') - i32::from(c == '<');
        c == '.' && depth == 0 && !member[..index].ends_with('.')
    });
    dots.map(|(index, _)| &member[..index]).nth(parts - 1)
}

/// A stack's names from root to leaf.
pub fn names(tables: &Tables, stack: u32) -> Vec<Cow<'_, str>> {
    let mut names: Vec<_> = tables.stack(stack).map(|frame| name(tables, frame)).collect();
    names.reverse();
    names
}

/// A managed method's type and name, without namespace and parameters. A frame without a name goes by its file.
pub(crate) fn short_name<'a>(tables: &'a Tables, frame: &'a Frame) -> &'a str {
    if frame.name.is_empty() {
        return module_name(tables, frame).unwrap_or("[jit]");
    }
    if frame.kind() != FrameKind::Managed {
        return &frame.name;
    }
    let mut depth = 0;
    let mut starts = [0, 0];
    for (index, c) in frame.name.char_indices() {
        match c {
            '<' => depth += 1,
            '>' => depth -= 1,
            '.' if depth == 0 && index > starts[1] => starts = [starts[1], index + 1],
            '(' if depth == 0 => return &frame.name[starts[0]..index],
            _ => {}
        }
    }
    &frame.name[starts[0]..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_names_keep_type_and_method() {
        for (name, short) in [
            ("System.Runtime.InteropServices.Marshal.AllocHGlobal(int)", "Marshal.AllocHGlobal"),
            ("System.Collections.Generic.List<A.B>.Add(A.B)", "List<A.B>.Add"),
            ("System.IO.Stream..ctor()", "Stream..ctor"),
            ("Main", "Main"),
        ] {
            let frame = Frame { kind: FrameKind::Managed.into(), name: name.into(), ..Frame::default() };
            assert_eq!(short_name(&Tables::default(), &frame), short);
        }
    }
}
