//! A whole stack on few lines: recursion and runs of library frames are folded.

use memsampler_facts::FrameKind;
use memsampler_recording::Tables;
use memsampler_recording::schema::Frame;

use crate::escape::printable;
use crate::frames::{self, Role};

/// One line of an outline, as printable text.
pub enum Line {
    /// A frame of the user's own, marked with `>`.
    Own(String),
    /// A note, a type or an event.
    Note(String),
    /// One or more frames of libraries.
    Library(String),
}

impl Line {
    pub(crate) fn into_text(self) -> String {
        let (Self::Own(text) | Self::Note(text) | Self::Library(text)) = self;
        text
    }
}

/// The lines of a stack, leaf first.
pub fn lines(tables: &Tables, stack: u32) -> Vec<Line> {
    let frames = tables.stack(stack).filter(|frame| frame.kind() != FrameKind::Stub);
    let frames: Vec<(&Frame, Role)> = frames.map(|frame| (frame, frames::role(tables, frame))).collect();
    let is_shown = |&(frame, role): &(&Frame, Role)| role == Role::Note || (role.is_own() && !frame.name.is_empty());
    let mut lines = Vec::new();
    let runs: Vec<_> =
        frames.chunk_by(|one, next| if is_shown(one) { one.0.name == next.0.name } else { !is_shown(next) }).collect();
    for (index, run) in runs.iter().enumerate() {
        let (frame, role) = run[0];
        if !is_shown(&run[0]) {
            let is_thread_start = index == runs.len() - 1 && runs[..index].iter().any(|run| run[0].1 != Role::Note);
            let folded = fold(tables, run, is_thread_start);
            lines.extend(folded.iter().map(|line| Line::Library(format!("  {}", printable(line)))));
            continue;
        }
        let repeats = if run.len() > 1 { format!(" (x{})", run.len()) } else { String::new() };
        let source = frames::source(frame).map(|source| format!("  {source}")).unwrap_or_default();
        let line = printable(&format!("{}{repeats}{source}", frame.name)).into_owned();
        lines.push(if role.is_own() { Line::Own(format!("> {line}")) } else { Line::Note(format!("  {line}")) });
    }
    lines
}

/// A line for each library's frames, and for a long run only the first and the last.
fn fold(tables: &Tables, run: &[(&Frame, Role)], is_thread_start: bool) -> Vec<String> {
    if is_thread_start && run.len() > 1 {
        return vec![format!("... {} runtime and library frames", run.len())];
    }
    let same_library = |one: &(&Frame, Role), next: &(&Frame, Role)| match one.1 {
        Role::Framework | Role::Kernel => one.1 == next.1,
        _ => one.0.module == next.0.module && one.1 == next.1,
    };
    let lines = run.chunk_by(same_library).flat_map(|library| {
        let named: Vec<&Frame> =
            library.iter().map(|(frame, _)| *frame).filter(|frame| !frame.name.is_empty()).collect();
        let place = frames::module_name(tables, library[0].0).filter(|_| library[0].1 != Role::Framework);
        let line = |frame: &Frame| place.map_or(frame.name.clone(), |place| format!("{}  {place}", frame.name));
        match named[..] {
            [] if library.len() == 1 => vec![frames::name(tables, library[0].0).into_owned()],
            [] => vec![format!("... {} frames in {}", library.len(), frames::short_name(tables, library[0].0))],
            [first, _, _, .., last] => vec![line(first), format!("... {} frames", library.len() - 2), line(last)],
            _ => named.into_iter().map(line).collect(),
        }
    });
    lines.collect()
}
