//! `memsampler trace`.

use std::io::Write;
use std::process::ExitCode;
use std::sync::mpsc::{self, SyncSender, TrySendError};
use std::time::{Duration, Instant};

use anyhow::Result;
use memsampler_recording::{Chunk, Tables};
use memsampler_session::{Sink, TracedCall};
use memsampler_views::{Style, outline, printable, units};

use crate::args::LiveArgs;
use crate::console;
use crate::live::Target;

/// Calls that may wait for a slow reader, such as a pager. Further ones are dropped and counted.
const BACKLOG: usize = 4096;
/// How long an interrupted trace still waits for that reader.
const LAST_WAIT: Duration = Duration::from_millis(500);

struct Tracer {
    tables: Tables,
    style: Style,
    printer: SyncSender<String>,
    is_read: bool,
    unprinted: u64,
    lost: u64,
}

impl Sink for Tracer {
    fn chunk(&mut self, chunk: Chunk) {
        match chunk {
            Chunk::Definitions(new) => self.tables.extend(new).unwrap_or_else(|error| self.warning(error)),
            Chunk::Quality(quality) => self.lost = quality.lost_events,
            _ => {}
        }
    }

    fn warning(&mut self, message: &str) {
        console::say(&format!("warning: {message}"));
    }

    fn call(&mut self, call: TracedCall) {
        let what = self.style.bold(&format!("{} {}", call.function, units::size(call.bytes)));
        let (time, thread) = (units::seconds(call.time), printable(&call.thread_name));
        let mut text = format!("{time:.3} s  {what} ({} bytes) by thread {} ({thread})\n", call.bytes, call.tid);
        text.extend(outline(&self.tables, call.stack, self.style).iter().map(|line| format!("  {line}\n")));
        match self.printer.try_send(text + "\n") {
            Ok(()) => {}
            Err(TrySendError::Full(_)) => self.unprinted += 1,
            Err(TrySendError::Disconnected(_)) => self.is_read = false,
        }
    }
}

pub fn run(args: &LiveArgs) -> Result<ExitCode> {
    let mut target = Target::open(args)?;
    let mut options = args.options();
    options.follow.lifetimes = false;
    options.follow.sample_interval.get_or_insert(0);

    let (printer, texts) = mpsc::sync_channel::<String>(BACKLOG);
    let print = move || texts.iter().try_for_each(|text| std::io::stdout().write_all(text.as_bytes()));
    let printing = std::thread::Builder::new().name("printer".into()).spawn(print)?;
    let style = console::stdout_style();
    let mut tracer = Tracer { tables: Tables::default(), style, printer, is_read: true, unprinted: 0, lost: 0 };
    target.follow(&options, args.duration, &mut tracer, |tracer, _, _| tracer.is_read)?;

    let (missing, ended) = (tracer.unprinted + tracer.lost, Instant::now());
    drop(tracer);
    while !printing.is_finished() && (!target.interruption.is_requested() || ended.elapsed() < LAST_WAIT) {
        std::thread::sleep(Duration::from_millis(10));
    }
    if missing > 0 {
        console::say(&format!(
            "warning: {} came too fast to be printed; raise --min-size",
            units::plural(missing, "call")
        ));
    }
    target.exit_status()
}
