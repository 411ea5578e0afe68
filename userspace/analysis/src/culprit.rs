//! Finds the culprit of a stack, which is the frame that a reader can act on.

use memsampler_facts::FrameKind;
use memsampler_recording::Tables;
use memsampler_recording::schema::Frame;

use crate::descriptors::OWN_FRAMES;
use crate::frames::{self, Role};

/// The root of the objects that a static field holds.
pub(crate) const STATIC: &str = "[static]";

/// One stack, with the frame that is its culprit.
pub struct Attribution<'a> {
    tables: &'a Tables,
    /// Leaf first.
    frames: Vec<(&'a Frame, Role)>,
    /// An index into `frames`.
    culprit: usize,
    /// The result of [`Self::library`], if that is known beforehand.
    known_library: Option<Option<&'a Frame>>,
}

impl<'a> Attribution<'a> {
    /// Finds the culprit of a stack.
    pub fn of(tables: &'a Tables, stack: u32) -> Self {
        Self::from_frames(tables, tables.stack(stack).map(|frame| (frame, frames::role(tables, frame))).collect())
    }

    /// The same stack, with the blame passed on to the next of the user's functions above the culprit, if there is one.
    pub(crate) fn caller(&self) -> Option<Self> {
        let name = self.culprit();
        let is_next = |(frame, role): &(&Frame, Role)| role.is_own() && !frame.name.is_empty() && frame.name != name;
        let distance = self.frames.get(self.culprit + 1..)?.iter().position(is_next)?;
        Some(Self { frames: self.frames.clone(), culprit: self.culprit + 1 + distance, known_library: None, ..*self })
    }

    /// The same for a caller that already knows the roles. `frames` begin at the leaf.
    pub fn from_frames(tables: &'a Tables, frames: Vec<(&'a Frame, Role)>) -> Self {
        let culprit = heap_holder(&frames)
            .or_else(|| own_managed_method(&frames))
            .or_else(|| own_native_function(&frames))
            // A program that was installed as a package has no code of its own.
            .or_else(|| frames.iter().position(|(frame, _)| frames::package(frame).is_some()))
            .or_else(|| frames.iter().position(|(frame, _)| frames::is_from_library(frame)))
            .or_else(|| frames.iter().position(|(frame, role)| *role == Role::Framework && !frame.name.is_empty()))
            .or_else(|| frames.iter().position(|(frame, _)| frame.module != 0 && !frames::is_allocator(tables, frame)))
            .unwrap_or(0);
        Self { tables, frames, culprit, known_library: None }
    }

    /// Whether the culprit is the user's own code.
    pub fn is_own(&self) -> bool {
        self.frames
            .get(self.culprit)
            .is_some_and(|(frame, role)| (role.is_own() && !frame.name.is_empty()) || frames::is_own_data(frame))
    }

    /// The culprit's frame, unless the stack is empty.
    pub fn frame(&self) -> Option<&'a Frame> {
        self.frames.get(self.culprit).map(|(frame, _)| *frame)
    }

    /// The distance from the leaf to the culprit's frame, or in a recursion to its innermost call.
    pub fn height(&self) -> usize {
        let is_culprit = |frame: &Frame| self.frame().is_some_and(|culprit| std::ptr::eq(frame, culprit));
        self.frames.iter().position(|(frame, _)| is_culprit(frame)).unwrap_or(0)
    }

    /// The same stack, with the blame passed on by this many of the user's functions, as far as there are any.
    pub(crate) fn past_wrappers(self, wrappers: usize) -> Self {
        (0..wrappers).fold(self, |inner, _| inner.caller().unwrap_or(inner))
    }

    /// The culprit's file and line, such as `Cart.cs:12`.
    pub fn source(&self) -> Option<String> {
        self.frame().and_then(frames::source)
    }

    /// The type or the event at the leaf.
    pub fn subject(&self) -> Option<&'a str> {
        subject(&self.frames)
    }

    /// The native library that the culprit called. Stacks are grouped by this and not by the framework method between
    /// the two, since the JIT may inline that method at any time.
    pub(crate) fn library(&self) -> Option<&'a Frame> {
        let mut below = self.frames[..self.culprit].iter().rev().map(|(frame, _)| *frame);
        self.known_library.unwrap_or_else(|| below.find(|frame| is_library_call(self.tables, frame)))
    }

    /// For a caller that already knows [`is_library_call`] of each frame, and gives it from the leaf on.
    pub(crate) fn with_library_calls(self, are_calls: impl Iterator<Item = bool>) -> Self {
        let calls = self.frames[..self.culprit].iter().zip(are_calls).filter(|(_, is_call)| *is_call);
        Self { known_library: Some(calls.last().map(|((frame, _), _)| *frame)), ..self }
    }

    /// The file of the library that the culprit called, or else its own. Managed code goes by its namespace.
    pub fn module(&self) -> Option<&'a str> {
        // Every managed allocation and event goes through the runtime.
        let library = self.library().filter(|_| self.subject().is_none());
        let frame = library.or(self.frame())?;
        let parts = match frame.kind() {
            _ if frames::is_script(frame) => return frames::package(frame).or(Some(frames::file_name(&frame.file))),
            FrameKind::Managed => 2,
            FrameKind::Data => 1 + usize::from(self.note() == Some(STATIC)),
            _ => return frames::module_name(self.tables, frame),
        };
        frames::namespace(&frame.name, parts).or_else(|| frames::module_name(self.tables, frame))
    }

    /// The culprit's name.
    pub fn culprit(&self) -> &'a str {
        match self.frames.get(self.culprit) {
            Some((frame, _)) if frame.name.is_empty() => frames::short_name(self.tables, frame),
            Some((frame, _)) => &frame.name,
            None => frames::NO_STACK,
        }
    }

    /// The first of the user's frames, counted from the root.
    pub(crate) fn outermost_own(&self) -> &'a str {
        self.frames
            .iter()
            .rfind(|(_, role)| *role == Role::OwnManaged)
            .map_or_else(|| self.culprit(), |(frame, _)| &frame.name)
    }

    pub(crate) fn is_managed(&self) -> bool {
        self.frames.iter().any(|(frame, _)| frame.kind() == FrameKind::Managed)
    }

    /// Whether one of `parts` is in the name of the culprit, or of anything that it called.
    pub(crate) fn involves(&self, parts: &[&str]) -> bool {
        let mut names = self.frames.iter().take(self.culprit + 1).map(|(frame, _)| &frame.name);
        names.any(|name| parts.iter().any(|part| name.contains(part)))
    }

    /// Whether a finding may name the culprit. A runtime or an allocator only acts for code that the stack does not show,
    /// and a pool grows for whoever finds it empty.
    pub fn deserves_blame(&self) -> bool {
        let is_machinery = self.frame().is_none_or(|frame| frames::is_machinery(self.tables, frame));
        (self.is_own() || !is_machinery) && !self.involves(OWN_FRAMES.pool_methods)
    }

    /// Whether the function with this name is one of the culprit's callers.
    pub(crate) fn is_called_by(&self, name: &str) -> bool {
        self.frames.iter().skip(self.culprit + 1).any(|(frame, _)| frame.name == name)
    }

    /// The note at the root, if there is one.
    pub fn note(&self) -> Option<&'a str> {
        self.frames.last().filter(|(frame, _)| frame.kind() == FrameKind::Note).map(|(frame, _)| frame.name.as_str())
    }

    /// The way from the culprit to the leaf: the framework method that it called, then one step for each library.
    pub fn calls(&self) -> Vec<&'a str> {
        let below = &self.frames[..self.culprit];
        let mut steps: Vec<&str> = Vec::new();
        let mut previous = None;
        for (depth, &(frame, role)) in below.iter().enumerate().rev() {
            let is_stub = frame.kind() == FrameKind::Stub || frames::is_dispatch(self.tables, frame);
            let library = (role, if role == Role::Framework { 0 } else { frame.module });
            if frame.kind() == FrameKind::Data {
                continue;
            }
            if depth == 0 || (!is_stub && previous.replace(library) != Some(library)) {
                steps.push(frames::short_name(self.tables, frame));
            }
        }
        steps.dedup();
        steps
    }

    /// The culprit's callers of its own kind, innermost first, each with how often it repeats.
    pub fn callers(&self) -> Vec<(&'a str, usize)> {
        let Some(&(_, kind)) = self.frames.get(self.culprit) else { return Vec::new() };
        let above = self.frames[self.culprit + 1..].iter().filter(|(frame, _)| !frame.name.is_empty());
        let mut callers: Vec<(&str, usize)> = Vec::new();
        for &(frame, role) in above.filter(|(_, role)| (*role == kind && kind != Role::System) || *role == Role::Note) {
            let name = if role.is_own() { &frame.name } else { frames::short_name(self.tables, frame) };
            match callers.last_mut() {
                Some((last, repeats)) if *last == name => *repeats += 1,
                _ => callers.push((name, 1)),
            }
        }
        callers
    }
}

/// Whether the frame can be the library that a culprit called.
pub(crate) fn is_library_call(tables: &Tables, frame: &Frame) -> bool {
    frame.kind() == FrameKind::Native && !frames::is_dispatch(tables, frame) && !frames::is_allocator(tables, frame)
}

fn subject<'a>(frames: &[(&'a Frame, Role)]) -> Option<&'a str> {
    frames.first().filter(|(frame, _)| frame.kind() == FrameKind::Data).map(|(frame, _)| frame.name.as_str())
}

/// In a path through the heap, which has no code, the object that the root refers to. That object holds the rest.
fn heap_holder(frames: &[(&Frame, Role)]) -> Option<usize> {
    if subject(frames).is_none() || frames.iter().any(|(_, role)| *role != Role::Note) {
        return None;
    }
    let mut objects = (0..frames.len()).rev().filter(|&index| frames[index].0.kind() == FrameKind::Data);
    let first = objects.next()?;
    let is_container = OWN_FRAMES.static_containers.contains(&frames[first].0.name.as_str());
    objects.next().filter(|_| is_container).or(Some(first))
}

/// The innermost of the user's managed methods.
fn own_managed_method(frames: &[(&Frame, Role)]) -> Option<usize> {
    let mut own = (0..frames.len()).filter(|&index| frames[index].1 == Role::OwnManaged);
    let innermost = own.next()?;
    // An event provider's own method for an event says nothing about who raised it, so its caller is taken.
    let event = subject(frames).and_then(|subject| subject.rsplit_once('/'));
    if event.is_some_and(|(_, event)| frames[innermost].0.name.contains(&format!(".{event}("))) {
        return own.next().or(Some(innermost));
    }
    Some(innermost)
}

/// The innermost of the user's native functions. Those that call managed code are only its host, and do not count.
fn own_native_function(frames: &[(&Frame, Role)]) -> Option<usize> {
    let mut below_managed = frames.iter().take_while(|(_, role)| *role != Role::Framework);
    below_managed.position(|(frame, role)| *role == Role::OwnNative && !frame.name.is_empty())
}
