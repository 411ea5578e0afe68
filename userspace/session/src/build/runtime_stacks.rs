//! What it takes to place the stacks and events that a runtime sends: its threads, and the files that hold code.

use std::sync::Arc;

use memsampler_facts::RangeMap;
use memsampler_facts::runtime::{Callsite, Value};
use memsampler_process::Process;
use memsampler_recording::schema::Label;
use memsampler_unwind::{Image, RawFrame, RawStack};

use super::stack_walks::StackWalks;
use super::thread_names::{Thread, ThreadNames};

/// The default is for a trace from a file, which has no process.
#[derive(Default)]
pub(crate) struct RuntimeStacks {
    threads: Option<ThreadNames>,
    /// The unwinder's number for the file at each address.
    images: RangeMap<u32>,
    image_count: u32,
    /// Providers that were asked for, and have sent no event.
    pub(crate) silent_providers: Vec<String>,
    pub(crate) walks: StackWalks,
    /// Set by each stack that passes through native code, until the probes have been told.
    pub(crate) has_met_native_code: bool,
}

impl RuntimeStacks {
    pub(crate) fn of(process: &Arc<Process>, providers: Vec<String>) -> Self {
        Self { threads: Some(ThreadNames::new(process.clone())), silent_providers: providers, ..Self::default() }
    }

    pub(crate) fn add_images(&mut self, images: &[Arc<Image>]) {
        for image in images {
            self.images.insert(image.mapping.start..image.mapping.end, self.image_count);
            self.image_count += 1;
        }
    }

    /// Finds a thread by the id that the process itself sees.
    pub(crate) fn thread(&mut self, own_tid: u32) -> Option<&Thread> {
        self.threads.as_mut()?.find(own_tid)
    }

    /// A warning for each provider that has been silent until now.
    pub(crate) fn silences(&self) -> impl Iterator<Item = String> {
        self.silent_providers.iter().map(|provider| {
            format!(
                "no event has come from {provider}; check that the process runs .NET, that this is the EventSource's exact \
                 name, and that the keywords and level let its events through"
            )
        })
    }

    pub(crate) fn raw_stack(&self, callsite: &Callsite) -> RawStack {
        self.raw_stack_of(&callsite.stack, callsite.is_whole)
    }

    /// `return_addresses` begin at the leaf.
    pub(crate) fn raw_stack_of(&self, return_addresses: &[u64], whole: bool) -> RawStack {
        let frame = |return_address: &u64| {
            let address = return_address.wrapping_sub(1);
            RawFrame { address, image: self.images.get(address).map(|(_, &number)| number) }
        };
        RawStack { frames: return_addresses.iter().map(frame).collect(), whole }
    }
}

/// A field of an event, as a label.
pub(crate) fn label((key, value): (String, Value)) -> Label {
    match value {
        Value::Number(number) => Label { key, text: String::new(), number: Some(number) },
        Value::Text(text) => Label::new(key, text),
    }
}
