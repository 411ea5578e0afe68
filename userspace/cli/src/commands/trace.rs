//! `memsampler trace`.

use std::io::{ErrorKind, Write};
use std::process::ExitCode;
use std::sync::mpsc::{self, SyncSender, TrySendError};
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use memsampler_analysis::printable;
use memsampler_facts::units;
use memsampler_recording::schema::{Event, Label};
use memsampler_recording::{Chunk, Tables};
use memsampler_render::{Style, outline};
use memsampler_session::{MallocMode, Sink, TracedCall};

use crate::console;
use crate::options::live::LiveArgs;
use crate::options::scope::ScopeArgs;
use crate::target::Target;
use crate::usage::UsageError;

/// Calls that may wait for a slow reader, such as a pager. Further ones are dropped and counted.
const BACKLOG: usize = 4096;
/// How long an interrupted trace still waits for that reader.
const LAST_WAIT: Duration = Duration::from_millis(500);

struct Tracer {
    tables: Tables,
    style: Style,
    printer: SyncSender<String>,
    unprinted: u64,
    lost: u64,
}

impl Sink for Tracer {
    fn chunk(&mut self, chunk: Chunk) {
        match chunk {
            Chunk::Definitions(new) => self.tables.extend(new).unwrap_or_else(|error| self.warning(error)),
            Chunk::Quality(quality) => {
                self.lost = [quality.lost_runtime_events, quality.lost_span_records]
                    .into_iter()
                    .fold(quality.lost_events, u64::saturating_add)
            }
            _ => {}
        }
    }

    fn warning(&mut self, message: &str) {
        console::say(&format!("warning: {message}"));
    }

    fn call(&mut self, call: TracedCall) {
        let what = self.style.bold(&format!("{} {}", call.function, units::size(call.bytes)));
        self.print(call.time, &format!("{what} ({} bytes)", call.bytes), (call.tid, &call.thread_name), call.stack);
    }

    fn is_tracing(&self) -> bool {
        true
    }

    fn event(&mut self, event: Event) {
        let mut what = self.style.bold(&printable(&format!("{}/{}", event.provider, event.name)));
        for Label { key, text, number } in &event.fields {
            what += &printable(&number.map_or_else(|| format!(" {key}={text:?}"), |number| format!(" {key}={number}")));
        }
        let thread = self.tables.labels(event.label_set).iter().find(|label| label.key == "thread");
        let thread = thread.map_or("ended".to_owned(), |label| label.text.clone());
        self.print(event.time, &what, (event.tid, &thread), event.stack);
    }
}

impl Tracer {
    fn print(&mut self, time: u64, what: &str, (tid, thread): (u32, &str), stack: u32) {
        let mut text = format!("{:.3} s  {what} by thread {tid} ({})\n", units::seconds(time), printable(thread));
        text.extend(outline(&self.tables, stack, self.style).iter().map(|line| format!("  {line}\n")));
        if let Err(TrySendError::Full(_)) = self.printer.try_send(text + "\n") {
            self.unprinted += 1;
        }
    }
}

pub fn run(args: &LiveArgs) -> Result<ExitCode> {
    ensure!(
        args.gc_alloc.is_none(),
        UsageError("trace cannot print managed allocations; record them with `memsampler --gc-alloc`".into())
    );
    let mut target = Target::open(args, &ScopeArgs::ALONE)?;
    let mut options = args.options();
    options.follow.lifetimes = false;
    options.follow.sample_interval.get_or_insert(0);
    // Every call to malloc would bury the events.
    let only_events = !args.events.is_empty() && args.min_size.is_none() && args.alloc_fns.is_empty();
    if only_events {
        options.follow.malloc = MallocMode::Off;
        options.follow.min_size = u64::MAX;
    }

    let (printer, texts) = mpsc::sync_channel::<String>(BACKLOG);
    let print = move || texts.iter().try_for_each(|text| std::io::stdout().write_all(text.as_bytes()));
    let printing = std::thread::Builder::new().name("printer".into()).spawn(print)?;
    let style = console::stdout_style();
    let mut tracer = Tracer { tables: Tables::default(), style, printer, unprinted: 0, lost: 0 };
    target.follow(&options, args.duration, &mut tracer, |_, _, _| !printing.is_finished())?;

    let missing = tracer.unprinted + tracer.lost;
    let ended = Instant::now();
    drop(tracer);
    while !printing.is_finished() && (!target.interruption.is_requested() || ended.elapsed() < LAST_WAIT) {
        std::thread::sleep(Duration::from_millis(10));
    }
    // A broken pipe is no error, since a reader such as `head` may exit early.
    if let Some(Ok(Err(error))) = printing.is_finished().then(|| printing.join())
        && error.kind() != ErrorKind::BrokenPipe
    {
        bail!("cannot write the trace to stdout: {error}; send it elsewhere");
    }
    if missing > 0 {
        let (what, remedy) =
            if only_events { ("event", "give fewer keywords or a lower level") } else { ("call", "raise --min-size") };
        console::say(&format!("warning: {} came too fast to be printed; {remedy}", units::plural(missing, what)));
    }
    target.exit_status()
}
