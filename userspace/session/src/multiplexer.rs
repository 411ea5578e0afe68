//! Puts the recordings of a service's further processes inside that of its main one.

use std::collections::HashMap;

use memsampler_process::Process;
use memsampler_recording::Chunk;
use memsampler_recording::schema::Event;

use crate::sink::{MemberId, Sink, SinkRouter, TracedCall};

/// The main process.
pub(crate) const MAIN: MemberId = MemberId(0);
/// Each recording keeps its own warnings, so no more than this many of the members' need to be shown as they arise.
const MAX_WARNINGS: usize = 64;

#[derive(Default)]
pub(crate) struct Multiplexer {
    /// How warnings name each further process.
    names: HashMap<MemberId, String>,
    /// Who first gave each warning. Workers are alike, so a message is not repeated for another.
    warnings: HashMap<String, MemberId>,
    /// The main recording's last chunk, at which a reader stops.
    end: Option<Chunk>,
}

impl Multiplexer {
    pub(crate) fn add(&mut self, id: MemberId, process: &Process) {
        self.names.insert(id, format!("{} (pid {})", process.comm().unwrap_or_default(), process.pid()));
    }

    pub(crate) fn remove(&mut self, id: MemberId) {
        self.names.remove(&id);
    }

    /// The sink for the member `id`, and the router for all.
    pub(crate) fn sink<'a>(&'a mut self, id: MemberId, output: &'a mut dyn Sink) -> MemberSink<'a> {
        MemberSink { multiplexer: self, id, output }
    }

    /// Ends the whole recording, once every member's has ended.
    pub(crate) fn finish(self, output: &mut dyn Sink) {
        if let Some(end) = self.end {
            output.chunk(end);
        }
    }
}

pub(crate) struct MemberSink<'a> {
    multiplexer: &'a mut Multiplexer,
    id: MemberId,
    output: &'a mut dyn Sink,
}

impl SinkRouter for MemberSink<'_> {
    fn sink_for(&mut self, id: MemberId) -> &mut dyn Sink {
        self.id = id;
        self
    }
}

/// Only the main process has triggers, and only it is ever traced.
impl Sink for MemberSink<'_> {
    fn chunk(&mut self, chunk: Chunk) {
        match (self.id, chunk) {
            (MAIN, end @ Chunk::End(_)) => self.multiplexer.end = Some(end),
            (MAIN, chunk) => self.output.chunk(chunk),
            (MemberId(number), chunk) => self.output.chunk(Chunk::Member(number as u32, Box::new(chunk))),
        }
    }

    fn warning(&mut self, message: &str) {
        let Multiplexer { names, warnings, .. } = self.multiplexer;
        let first = warnings.get(message).copied();
        let is_new = first.is_none() && warnings.len() < MAX_WARNINGS;
        if is_new {
            warnings.insert(message.to_owned(), self.id);
        }
        match names.get(&self.id) {
            None if first.is_none_or(|first| first == self.id) => self.output.warning(message),
            Some(name) if is_new => self.output.warning(&format!("in {name}, {message}")),
            _ => {}
        }
    }

    fn message(&mut self, message: &str) {
        self.output.message(message);
    }

    fn looking(&mut self, fraction: Option<f64>) {
        self.output.looking(fraction);
    }

    fn call(&mut self, call: TracedCall) {
        self.output.call(call);
    }

    fn is_tracing(&self) -> bool {
        self.output.is_tracing()
    }

    fn event(&mut self, event: Event) {
        self.output.event(event);
    }
}
