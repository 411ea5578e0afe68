//! Groups stacks by the frame that a reader can act on.

mod groups;

use memsampler_facts::FrameKind;
use memsampler_recording::Tables;
use memsampler_recording::schema::Frame;

use crate::frames::{self, Role};
pub(crate) use groups::{Group, group, group_for, growth, is_new, keys};

/// The root of the objects that a static field holds.
pub(crate) const STATIC: &str = "[static]";

/// One stack, seen from its culprit.
pub(crate) struct Blame<'a> {
    tables: &'a Tables,
    /// Leaf first.
    frames: Vec<(&'a Frame, Role)>,
    culprit: usize,
}

impl<'a> Blame<'a> {
    pub(crate) fn of(tables: &'a Tables, stack: u32) -> Self {
        Self::among(tables, tables.stack(stack).map(|frame| (frame, frames::role(tables, frame))).collect())
    }

    pub(crate) fn among(tables: &'a Tables, frames: Vec<(&'a Frame, Role)>) -> Self {
        let innermost =
            |test: &dyn Fn(&Frame, Role) -> bool| frames.iter().position(|&(frame, role)| test(frame, role));
        // The native frames below a managed stack are only its host.
        let first_managed = innermost(&|_, role| role == Role::Framework).unwrap_or(frames.len());
        let leaf = frames.first().filter(|(frame, _)| frame.kind() == FrameKind::Data).map(|(frame, _)| &frame.name);
        // An EventSource's own method for an event says nothing about who raised it.
        let event = leaf.and_then(|leaf| leaf.rsplit_once('/')).map(|(_, event)| format!(".{event}("));
        let is_event = |frame: &Frame| event.as_ref().is_some_and(|event| frame.name.contains(event));
        let own = innermost(&|_, role| role == Role::OwnManaged);
        let raiser = own
            .filter(|&own| is_event(frames[own].0))
            .and_then(|own| (own + 1..frames.len()).find(|&caller| frames[caller].1 == Role::OwnManaged));
        // A path in the heap has no code. What the root refers to holds the rest.
        let is_path = leaf.is_some() && frames.iter().all(|(_, role)| *role == Role::Note);
        let mut objects = (0..frames.len()).rev().filter(|&index| is_path && frames[index].0.kind() == FrameKind::Data);
        // The runtime keeps generic and thread statics in arrays of its own.
        let holder =
            objects.next().map(|first| objects.next().filter(|_| frames[first].0.name == "object[]").unwrap_or(first));
        let culprit = (holder.or(raiser).or(own))
            .or_else(|| {
                innermost(&|frame, role| role == Role::OwnNative && !frame.name.is_empty())
                    .filter(|&own| own < first_managed)
            })
            // A program that was installed as a package has no code of its own.
            .or_else(|| innermost(&|frame, _| frames::package(frame).is_some()))
            .or_else(|| innermost(&|frame, role| role == Role::Framework && !frame.name.is_empty()))
            .or_else(|| innermost(&|frame, _| frame.module != 0 && !frames::is_go_between(tables, frame)))
            .unwrap_or(0);
        Self { tables, frames, culprit }
    }

    /// Whether the culprit is the user's own code.
    pub(crate) fn is_own(&self) -> bool {
        self.frames
            .get(self.culprit)
            .is_some_and(|(frame, role)| (role.is_own() && !frame.name.is_empty()) || frames::is_own_data(frame))
    }

    pub(crate) fn frame(&self) -> Option<&'a Frame> {
        self.frames.get(self.culprit).map(|(frame, _)| *frame)
    }

    /// The culprit's file and line, such as `Cart.cs:12`.
    pub(crate) fn source(&self) -> Option<String> {
        self.frame().and_then(frames::source)
    }

    /// The type or the event at the leaf.
    pub(crate) fn subject(&self) -> Option<&'a str> {
        self.frames.first().filter(|(frame, _)| frame.kind() == FrameKind::Data).map(|(frame, _)| frame.name.as_str())
    }

    /// The native library that the culprit called. The framework method comes and goes as the JIT inlines it.
    fn library(&self) -> Option<&'a Frame> {
        let below = self.frames[..self.culprit].iter().rev().map(|(frame, _)| *frame);
        let mut below = below.filter(|frame| !frames::is_dispatch(self.tables, frame));
        below.find(|frame| frame.kind() == FrameKind::Native && !frames::is_go_between(self.tables, frame))
    }

    /// The file of the library that the culprit called, or else its own. Managed code goes by its namespace.
    pub(crate) fn module(&self) -> Option<&'a str> {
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

    pub(crate) fn culprit(&self) -> &'a str {
        match self.frames.get(self.culprit) {
            Some((frame, _)) if frame.name.is_empty() => frames::short_name(self.tables, frame),
            Some((frame, _)) => &frame.name,
            None => crate::tree::NO_STACK,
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

    /// Whether the culprit, or anything that it called, has a name that begins with one of these.
    pub(crate) fn passes_through(&self, prefixes: &[&str]) -> bool {
        self.frames.iter().take(self.culprit + 1).any(|(frame, _)| frames::starts_with(&frame.name, prefixes))
    }

    /// Whether the memory is the runtime's own, such as for compiling a method, whoever made it do that.
    pub(crate) fn is_runtime_at_work(&self) -> bool {
        let asker = self.frames.iter().find(|(frame, _)| !frames::is_go_between(self.tables, frame));
        asker.is_some_and(|(frame, _)| {
            let file = frames::module_name(self.tables, frame).unwrap_or_default();
            frames::starts_with(file, &["libcoreclr", "libclr"])
                || frames::starts_with(&frame.name, &["v8::internal::"])
        })
    }

    /// The note at the root, if there is one.
    pub(crate) fn note(&self) -> Option<&'a str> {
        self.frames.last().filter(|(frame, _)| frame.kind() == FrameKind::Note).map(|(frame, _)| frame.name.as_str())
    }

    /// The way from the culprit to the leaf: the framework method that it called, then one step for each library.
    pub(crate) fn calls(&self) -> Vec<&'a str> {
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
    pub(crate) fn callers(&self) -> Vec<(&'a str, usize)> {
        let Some(&(_, kind)) = self.frames.get(self.culprit) else { return Vec::new() };
        let above = self.frames[self.culprit + 1..].iter().filter(|(frame, _)| !frame.name.is_empty());
        let mut callers: Vec<(&str, usize)> = Vec::new();
        for &(frame, role) in above.filter(|(_, role)| (*role == kind && kind != Role::Plumbing) || *role == Role::Note)
        {
            let name = if role.is_own() { &frame.name } else { frames::short_name(self.tables, frame) };
            match callers.last_mut() {
                Some((last, repeats)) if *last == name => *repeats += 1,
                _ => callers.push((name, 1)),
            }
        }
        callers
    }
}
