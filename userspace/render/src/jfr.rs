//! Java Flight Recorder files, version 2.0, as one chunk: a header, the events, their constants and their types.

mod bytes;
mod events;
mod file;
mod live;
mod pools;
mod sums;
mod types;

use std::io::{self, Write};

use memsampler_analysis::View;
use memsampler_facts::{SECOND, units};

use self::bytes::Bytes;
use self::file::File;

const HEADER_BYTES: u64 = 68;
/// Two days of a busy core. The file is put together in memory, since its header says where its parts lie.
const MAX_CPU_SAMPLES: i64 = 20_000_000;

pub(crate) fn write(view: &View<'_>, output: &mut dyn Write) -> io::Result<()> {
    let mut file = File::new(view);
    if file.cpu_samples() > MAX_CPU_SAMPLES {
        let count = units::count(file.cpu_samples());
        let message = format!("{count} CPU samples are too many for one JFR file; take a part with --from and --to");
        return Err(io::Error::other(message));
    }
    file.add_description();
    file.add_mallocs();
    file.add_managed_allocations();
    file.add_cpu_samples();
    file.add_totals();
    file.add_events();
    file.add_spans();

    let File { types, pools, events, .. } = file;
    let pools = pools.finish(&types);
    let types = types.finish();
    // The parts are large, and so are not copied into one.
    let parts = [&events, &Bytes::size_of_record(&pools), &pools, &Bytes::size_of_record(&types), &types];
    let start_of = |part: usize| HEADER_BYTES + parts[..part].iter().map(|bytes| bytes.0.len() as u64).sum::<u64>();
    let [pools_at, types_at, end] = [1, 3, parts.len()].map(start_of);
    // A tick is a nanosecond from the start of the recording.
    let wall_clock = view.recording.header.wall_clock.saturating_add(view.from);
    let duration = view.to - view.from;
    output.write_all(b"FLR\0\0\x02\0\0")?;
    for number in [end, pools_at, types_at, wall_clock, duration, view.from, SECOND] {
        output.write_all(&number.to_be_bytes())?;
    }
    const COMPRESSED_NUMBERS: u32 = 1;
    output.write_all(&COMPRESSED_NUMBERS.to_be_bytes())?;
    parts.iter().try_for_each(|part| output.write_all(&part.0))
}
