//! `memsampler explain` for the processes of a service.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use memsampler_process::{Process, Service, now};

use super::explain::{ExplainOptions, examine, take_census};
use crate::attach::attachment::Attachments;
use crate::build::pipeline::Pipeline;
use crate::multiplexer::{MAIN, Multiplexer};
use crate::sink::{MemberId, Sink};

/// The most processes that are measured. The smallest are left out.
const MAX_MEASURED: usize = 512;
/// Once the largest process has been examined, further ones are begun for this long. The rest keep to their ledgers.
const TIME_FOR_THE_REST: Duration = Duration::from_secs(10);

/// A process whose recording has its ledger.
struct Measured {
    id: MemberId,
    process: Arc<Process>,
    pipeline: Pipeline,
}

/// Takes the census of every process, and then looks at their heaps one at a time, the largest first.
///
/// The censuses come together, so that each page that the processes share is divided among the same ones in all.
pub fn explain_service(
    service: &Service,
    options: ExplainOptions,
    attachments: &Attachments,
    is_interrupted: impl Fn() -> bool,
    sink: &mut impl Sink,
) -> Result<()> {
    let mut multiplexer = Multiplexer::default();
    let mut pipeline = take_census(&service.main, &service.scope, sink)?;
    let mut all = measure_others(service, &mut pipeline, &mut multiplexer, &is_interrupted, sink);
    all.push(Measured { id: MAIN, process: service.main.clone(), pipeline });
    all.sort_by_key(|one| (Reverse(one.pipeline.sizes.heaps), one.id));

    let mut deadline = None;
    for Measured { id, process, mut pipeline } in all {
        let sink = &mut multiplexer.sink(id, sink);
        if deadline.is_some_and(|deadline| is_interrupted() || Instant::now() > deadline || process.has_exited()) {
            pipeline.finish(now(), None, sink);
            continue;
        }
        examine(&process, pipeline, options, attachments, &is_interrupted, sink);
        deadline.get_or_insert_with(|| Instant::now() + TIME_FOR_THE_REST);
    }
    multiplexer.finish(sink);
    Ok(())
}

/// The recording in `main` counts the processes that are left out.
fn measure_others(
    service: &Service,
    main: &mut Pipeline,
    multiplexer: &mut Multiplexer,
    is_interrupted: impl Fn() -> bool,
    sink: &mut impl Sink,
) -> Vec<Measured> {
    let mut measured = Vec::new();
    let processes = service.others().into_iter().filter_map(|pid| Process::open(pid).ok());
    for (number, process) in (1..).zip(processes.map(Arc::new)) {
        if measured.len() + 1 >= MAX_MEASURED || is_interrupted() {
            main.builder.quality.unfollowed += 1;
            continue;
        }
        let id = MemberId(number);
        multiplexer.add(id, &process);
        match take_census(&process, &service.scope, &mut multiplexer.sink(id, sink)) {
            Ok(pipeline) => measured.push(Measured { id, process, pipeline }),
            Err(_) if process.is_ending() => {}
            Err(error) => {
                main.builder.quality.unfollowed += 1;
                main.builder.warn(format!("pid {} is left out: {error:#}", process.pid()), sink);
            }
        }
    }
    measured
}
