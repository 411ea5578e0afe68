//! `memsampler explain --core`: the ledger of a core file, and what its heaps hold.

use std::io;
use std::sync::Arc;

use memsampler_census::census_of_core;
use memsampler_contents::{Look, Progress, Request, Thread, look};
use memsampler_model::Settings;
use memsampler_process::{Core, CoreThread, now};
use memsampler_recording::Chunk;
use memsampler_recording::schema::{self, Header, Ledger};
use memsampler_unwind::Image;

use super::explain::Depth;
use super::looks::follow_look;
use crate::build::builder::{PROCESS_ID, RecordingBuilder};
use crate::build::runtime_stacks::RuntimeStacks;
use crate::options::WRITER;
use crate::sink::Sink;

/// A program has one mapping of code, or a few.
const MAX_IMAGES: usize = 8;

/// Writes a recording of the one moment that `core` holds. An interruption gives what there is.
pub fn explain_core(core: &Core, depth: Depth, is_interrupted: impl Fn() -> bool, sink: &mut impl Sink) {
    let reading = census_of_core(core);
    let ledger = Ledger { process: PROCESS_ID, time: 0, ..reading.ledger(|_| Vec::new()) };
    let description = schema::Process {
        pid: core.pid(),
        comm: if core.comm().is_empty() { "[unknown]" } else { core.comm() }.to_owned(),
        runtime: ledger.gc_heaps.first().map(|heap| heap.runtime.clone()).unwrap_or_default(),
        ..schema::Process::default()
    };
    let mut builder = RecordingBuilder::new(description, RuntimeStacks::default());
    let page = core.view().page_size;
    builder.begin(Settings { start: now(), page, huge_page: page, ..Settings::default() });
    sink.chunk(Chunk::Header(Header {
        writer: WRITER.into(),
        malloc_mode: "off".into(),
        is_snapshot: true,
        is_from_core: true,
        ..Header::default()
    }));
    builder.model.start_from(&reading.scan, |area, source| builder.origins.of_area(area, source));
    sink.chunk(Chunk::Ledger(ledger));
    builder.write_interval(builder.start, sink);
    core.warnings().into_iter().for_each(|warning| builder.warn(warning, sink));
    if depth != Depth::Ledger {
        let mut look = look_at_core(core, is_interrupted, sink);
        if let Ok(look) = &mut look {
            look.contents.time = builder.start;
        }
        let images = program_images(core);
        builder.runtime_stacks.add_images(&images);
        builder.origins.code.add_images(images);
        builder.add_look(look, sink);
    }
    // The time that reading took must not pass for time in which the process was watched.
    builder.end(builder.start, sink);
}

fn look_at_core(core: &Core, is_interrupted: impl Fn() -> bool, sink: &mut impl Sink) -> io::Result<Look> {
    let threads: Vec<Thread> = core.threads().iter().map(thread_of).collect();
    let progress = Progress::default();
    let work = || {
        let request = Request { threads: &threads, is_partial: core.is_partial(), ..Request::default() };
        look(&core.view(), &Request { progress: Some(&progress), ..request })
    };
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().name("look".into()).spawn_scoped(scope, work)?;
        follow_look(&progress, || thread.is_finished(), is_interrupted, sink);
        thread.join().map_err(|_| io::Error::other("memsampler failed; please report this"))
    })
}

/// The program's code, which names the stacks that Go's own heap profile has.
fn program_images(core: &Core) -> Vec<Arc<Image>> {
    let target = core.view();
    let code = target.mappings.iter().filter(|mapping| mapping.executable && target.is_program(mapping));
    code.take(MAX_IMAGES).filter_map(|mapping| Image::without_process(target.files, mapping)).map(Arc::new).collect()
}

fn thread_of(thread: &CoreThread) -> Thread {
    Thread { stack_pointer: Some(thread.stack_pointer), registers: thread.registers.clone(), has_all_registers: true }
}
