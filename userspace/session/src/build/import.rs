//! A recording made from a runtime's own trace file.

mod store;

use std::io::Read;

use memsampler_facts::SECOND;
use memsampler_facts::runtime::RuntimeFact;
use memsampler_model::{Settings, TimeQueue};
use memsampler_recording::Recording;
use memsampler_recording::schema::{self, Header};
use memsampler_runtimes::trace::{Error, ErrorKind, TraceFormat};

use super::builder::RecordingBuilder;
use super::runtime_facts;
use super::runtime_stacks::RuntimeStacks;
use crate::options::WRITER;
use store::Store;

/// The readers hold some facts back, to sum them or to put them in order.
const DELAY: u64 = SECOND / 4;
const MAX_PROVIDERS: usize = 256;
/// About the most memory that the recording may take.
const MAX_BYTES: usize = 1 << 30;

struct Import {
    header: Header,
    builder: RecordingBuilder,
    queue: TimeQueue<RuntimeFact>,
    store: Store,
}

/// Reads up to any damage, which the recording then tells of. It fails only if the trace's header cannot be read.
///
/// `pid` chooses the process, which a trace of the whole system needs.
pub fn import_trace(format: &TraceFormat, input: impl Read, pid: Option<u32>) -> Result<Recording, Error> {
    import_within(format, input, pid, MAX_BYTES)
}

fn import_within(
    format: &TraceFormat,
    input: impl Read,
    pid: Option<u32>,
    max_bytes: usize,
) -> Result<Recording, Error> {
    let mut reader = (format.open)(Box::new(input), pid)?;
    let header = Header {
        writer: WRITER.into(),
        malloc_mode: "off".into(),
        imported_from: format.name.into(),
        ..Header::default()
    };
    let description =
        schema::Process { pid: reader.pid(), runtime: format.runtime.into(), ..schema::Process::default() };
    let builder = RecordingBuilder::new(description, RuntimeStacks::default());
    let mut import = Import { header, builder, queue: TimeQueue::default(), store: Store::new(max_bytes) };
    import.builder.begin(Settings { start: reader.start(), ..Settings::default() });
    let damage = loop {
        if import.store.is_full() {
            let kind = ErrorKind::Oversized("trace, whose sums take too much memory to read on");
            break Some(Error { offset: reader.offset(), kind });
        }
        match reader.advance() {
            Ok(true) => import.add(reader.drain(), reader.sorted_until().saturating_sub(DELAY)),
            outcome => break outcome.err(),
        }
    };
    import.builder.description.comm = reader.program_name().to_owned();
    let end = reader.latest().max(reader.start());
    let (facts, snapshot) = reader.finish();
    import.add(facts, end);

    let Import { header, mut builder, mut store, .. } = import;
    if let Some(snapshot) = &snapshot {
        builder.add_snapshot(snapshot, &mut store);
    }
    builder.end(end, &mut store);
    let mut recording = store.finish();
    let damage = damage.map(|error| format!("at byte {}, {}", error.offset, error.kind));
    Ok(Recording { header, damage: damage.or(recording.damage.take()), ..recording })
}

impl Import {
    fn add(&mut self, facts: Vec<RuntimeFact>, until: u64) {
        let Self { header, builder, queue, store } = self;
        for fact in facts {
            let providers = &mut header.event_providers;
            match &fact {
                RuntimeFact::Allocated(_) if header.gc_alloc.is_empty() => header.gc_alloc = "sampled".into(),
                RuntimeFact::Raised(event)
                    if providers.len() < MAX_PROVIDERS && !providers.contains(&event.provider) =>
                {
                    providers.push(event.provider.clone());
                }
                _ => {}
            }
            match runtime_facts::time_of(&fact) {
                0 => builder.apply_runtime_fact(fact, store),
                time => {
                    let bytes = fact.weight();
                    queue.push_sized(time, fact, bytes);
                }
            }
        }
        while let Some((time, fact)) = queue.pop_until(until) {
            builder.close_intervals(time, store);
            builder.apply_runtime_fact(fact, store);
        }
        builder.close_intervals(until, store);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BLOCKS: u64 = 100;
    const EVENTS_PER_BLOCK: usize = 10;

    fn block(kind: u8, content: &[u8]) -> Vec<u8> {
        [&[content.len() as u8, 0, 0, kind], content].concat()
    }

    /// In version 6, with a tick of one second, and an event with a long name in each second.
    fn slow_trace() -> Vec<u8> {
        let clock = [0u64, 0, 1, 1, 8].map(u64::to_le_bytes).concat();
        let metadata = [&[0, 0, 129, 0, 1, 120][..], &[b'p'; 120], &[1, 1, b'e', 0, 0, 0, 0]].concat();
        let start = b"Nettrace\0\0\0\0\x06\0\0\0\0\0\0\0".to_vec();
        let mut bytes = [start, block(1, &clock), block(3, &metadata), block(6, &[1, 0, 0])].concat();
        for first in (0..BLOCKS).map(|number| 1 + number * EVENTS_PER_BLOCK as u64) {
            let first_event = [4, 0, 1, 0, 0x41, 1, first as u8 | 0x80, (first >> 7) as u8];
            bytes.extend(block(2, &[&first_event[..], &[0x40, 1].repeat(EVENTS_PER_BLOCK - 1)].concat()));
        }
        [bytes, block(0, &[])].concat()
    }

    /// The events that are summed, stored one by one, and counted as not stored.
    fn events_in(recording: &Recording) -> [u64; 3] {
        let record = &recording.processes[&1];
        let changes = record.intervals.iter().flat_map(|interval| &interval.changes);
        let summed: i64 = changes.flat_map(|changes| &changes.values).sum();
        [summed as u64, record.timeline.events.len() as u64, record.quality.unstored_events]
    }

    #[test]
    fn single_events_give_way_first_and_then_the_rest_of_the_trace() {
        let trace = slow_trace();
        let format = memsampler_runtimes::trace::format_of(&trace).unwrap();
        let import = |max_bytes| import_within(format, &trace[..], None, max_bytes).unwrap();
        assert_eq!(events_in(&import(MAX_BYTES)), [1000, 1000, 0]);

        let tight = import(1 << 20);
        let [summed, stored, unstored] = events_in(&tight);
        assert!(tight.damage.is_none() && unstored > 0);
        assert_eq!([summed, stored + unstored], [1000, 1000]);

        let cut = import(64 << 10);
        assert!(events_in(&cut)[0] < 500);
        assert!(cut.damage.unwrap().contains("too much memory"));
    }
}
