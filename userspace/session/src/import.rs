//! A recording made from a `.nettrace` file.

use std::io::Read;

use memsampler_facts::SECOND;
use memsampler_facts::runtime::RuntimeFact;
use memsampler_model::{Settings, TimeQueue};
use memsampler_recording::schema::{self, Header};
use memsampler_recording::{Chunk, Recording};
use memsampler_runtimes::{Replay, nettrace};

use crate::journal::Journal;
use crate::managed::Managed;
use crate::{Sink, WRITER, runtime_facts};

/// The readers hold some facts back, to sum them or to put them in order.
const DELAY: u64 = SECOND / 4;
const MAX_PROVIDERS: usize = 256;

struct Import {
    header: Header,
    journal: Journal,
    queue: TimeQueue<RuntimeFact>,
    recording: Recording,
}

impl Sink for Recording {
    fn chunk(&mut self, chunk: Chunk) {
        if let Err(error) = self.add(chunk) {
            self.damage = Some(error.to_owned());
        }
    }

    /// The recording keeps its warnings by itself.
    fn warning(&mut self, _message: &str) {}
}

/// Reads up to any damage, which the recording then tells of. It fails only if the trace's header cannot be read.
pub fn import_nettrace(input: impl Read) -> Result<Recording, nettrace::Error> {
    let mut replay = Replay::new(input)?;
    let header = Header {
        writer: WRITER.into(),
        malloc_mode: "off".into(),
        imported_from: "nettrace".into(),
        ..Header::default()
    };
    let description = schema::Process { pid: replay.process().0, runtime: ".NET".into(), ..schema::Process::default() };
    let journal = Journal::new(description, Managed::default());
    let mut import = Import { header, journal, queue: TimeQueue::default(), recording: Recording::default() };
    import.journal.begin(Settings { start: replay.start(), ..Settings::default() });
    let damage = loop {
        match replay.advance() {
            Ok(true) => import.add(replay.drain(), replay.sorted_until().saturating_sub(DELAY)),
            outcome => break outcome.err(),
        }
    };
    import.journal.description.comm = program_name(replay.process().1).to_owned();
    let end = replay.latest().max(replay.start());
    let (facts, snapshot) = replay.finish();
    import.add(facts, end);

    let Import { header, mut journal, mut recording, .. } = import;
    snapshot.iter().for_each(|snapshot| journal.add_snapshot(snapshot, &mut recording));
    journal.end(end, &mut recording);
    let damage = damage.map(|error| format!("at byte {}, {}", error.offset, error.kind));
    Ok(Recording { header, damage: damage.or(recording.damage.take()), ..recording })
}

impl Import {
    fn add(&mut self, facts: Vec<RuntimeFact>, until: u64) {
        let Self { header, journal, queue, recording } = self;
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
                0 => journal.apply_runtime_fact(fact, recording),
                time => {
                    let bytes = fact.weight();
                    queue.push_holding(time, fact, bytes);
                }
            }
        }
        while let Some((time, fact)) = queue.pop_until(until) {
            journal.close_intervals(time, recording);
            journal.apply_runtime_fact(fact, recording);
        }
        journal.close_intervals(until, recording);
    }
}

/// The application's name in a command line from any system.
fn program_name(command: &str) -> &str {
    let mut files = command.split_whitespace().filter_map(|word| word.trim_matches('"').rsplit(['/', '\\']).next());
    files.clone().find_map(|file| file.strip_suffix(".dll")).or(files.next()).unwrap_or("unknown")
}
