//! The caveats at the end of a report: what was lost or estimated, in whole sentences.

use memsampler_facts::units::{self, plural};
use memsampler_recording::schema::{Metric, Quality, Root};

use crate::view::View;

impl View<'_> {
    /// Everything that a reader should know before trusting the numbers.
    pub fn caveats(&self) -> Vec<String> {
        let header = &self.recording.header;
        let quality = &self.record.quality;
        let damage = self.recording.damage.as_ref();
        let mut caveats = Vec::from_iter(damage.map(|damage| format!("The recording is read only in part: {damage}.")));
        if header.is_snapshot {
            caveats.extend(unfollowed(quality));
            caveats.extend(core_file(self));
            caveats.extend(unread_malloc(self));
            caveats.extend(query(self));
            caveats.extend(quality.warnings.iter().cloned());
            return caveats;
        }
        caveats.extend(losses(quality));
        caveats.extend(self.label_notes().into_iter().map(|note| note + "."));
        let origin = origin(self, &caveats);
        caveats.insert(0, origin);
        if !self.is_imported() {
            caveats.extend(self.malloc_caveat().map(|caveat| format!("Note: {caveat}")));
        }
        caveats.extend(self.unwatched_hooks_note().map(|note| format!("Note: {note}.")));
        caveats.extend(query(self));
        caveats.extend(counted(quality.dismissed_blocks, "candidate", "dismissed as churn."));
        if header.min_size > 0 {
            let size = units::size(header.min_size);
            caveats.push(format!("Calls below {size} have no stack, and smaller mallocs are left out."));
        }
        caveats.extend(unread_malloc(self));
        caveats.extend(stale_ledger(self));
        let unstored = "counted, but too many for their payloads to be kept.";
        caveats.extend(counted(quality.unstored_events, "event", unstored));
        caveats.extend(self.unstored_spans_note());
        caveats.extend(counted(quality.forks, "fork", "not followed."));
        caveats.extend(counted(quality.children, "fork", "from before the attach not followed."));
        caveats.extend(unfollowed(quality));
        caveats.extend(quality.warnings.iter().cloned());
        caveats
    }
}

fn counted(number: u64, noun: &str, rest: &str) -> Option<String> {
    (number > 0).then(|| format!("{} {rest}", plural(number, noun)))
}

fn unfollowed(quality: &Quality) -> Option<String> {
    let count = quality.unfollowed;
    (count > 0).then(|| format!("The totals lack {} of the processes.", units::count(count)))
}

fn losses(quality: &Quality) -> impl Iterator<Item = String> {
    let losses = [
        (
            quality.lost_events,
            "event",
            "lost for want of room: a lost free looks like a leak. Raise --sample-interval.",
        ),
        (quality.lost_stacks, "stack", "lost for want of room; the bytes count under [stack lost]."),
        (
            quality.untracked_blocks,
            "sampled block",
            "missing from malloc-live: the table was full. Raise --sample-interval.",
        ),
        (quality.lost_runtime_events, "runtime event", "lost, so some names or GCs may be missing."),
        (quality.overflowed, "item", "did not fit memsampler's tables."),
    ];
    losses.into_iter().filter_map(|(number, noun, rest)| counted(number, noun, rest))
}

/// Where the data comes from, and whether it is sampled.
fn origin(view: &View<'_>, losses: &[String]) -> String {
    let header = &view.recording.header;
    let quality = &view.record.quality;
    if view.is_pprof() {
        let present = view.recorded_names().join(", ");
        return format!("Read from a pprof file, whose values may be estimates. Its metrics: {present}.");
    }
    let sampling = match header.sample_interval {
        _ if view.total(Metric::GcAlloc).is_estimate() => " A size with ~ is estimated from samples.",
        _ if !view.coverage.was_watched() => "",
        Some(0) => " Every allocation was taken.",
        _ => " A size with ~ is estimated from samples.",
    };
    if view.is_imported() {
        return format!("Read from a {} file, which says nothing of native memory.{sampling}", header.imported_from);
    }
    let mut stacks = vec![plural(quality.samples, "stack")];
    if quality.truncated_stacks > 0 {
        stacks.push(format!("{} truncated", units::count(quality.truncated_stacks)));
    }
    stacks.extend(counted(view.unnamed_managed_frames() as u64, "managed frame", "without a name"));
    if losses.is_empty() {
        stacks.push("nothing lost".to_owned());
    }
    format!("{}.{sampling}", stacks.join(", "))
}

/// What the numbers from a core file mean.
fn core_file(view: &View<'_>) -> Option<String> {
    const SIZES: &str = "A core does not say what was in RAM. Resident here means the pages that it holds, swapped ones \
                         included, less untouched ones and the files' code and constants. Pages of zeros may count as \
                         untouched.";
    const LOST: &str = " A block also seems lost if only the kernel points to it, as epoll can, or only memory that \
                        gcore omits for MADV_DONTDUMP.";
    let has_lost = view.record.contents.iter().flat_map(|look| &look.rows).any(|row| row.root() == Root::Lost);
    view.is_from_core().then(|| [SIZES, if has_lost { LOST } else { "" }].concat())
}

fn unread_malloc(view: &View<'_>) -> Option<String> {
    let malloc = view.ledgers().last()?.malloc.filter(|malloc| malloc.unread > 0)?;
    let unread = units::size(malloc.unread);
    let why =
        if view.is_from_core() { "is damaged or cut off from its headers" } else { "changed too fast to be read" };
    Some(format!("{unread} of malloc's memory {why}, and counts as unknown."))
}

/// Says so if more than 2% of RSS came after the last census.
fn stale_ledger(view: &View<'_>) -> Option<String> {
    let unchecked = view.record.quality.unchecked_resident;
    let last = view.ledgers().last().filter(|last| unchecked > last.rss / 50 && view.query.to.is_none())?;
    let time = units::time(last.time);
    let bytes = units::size(unchecked);
    Some(format!("The ledger is from {time} in. The {bytes} that came after it is estimated from page faults."))
}

/// What the report leaves out or the query hides, and what in the query matches nothing.
fn query(view: &View<'_>) -> Vec<String> {
    let overview = [Metric::MallocLive, Metric::Resident, Metric::GcAlloc, Metric::GcLive, Metric::Events, Metric::Cpu];
    let metrics = if view.query.metric.is_some() { view.query.metric.as_slice() } else { &overview };
    let hidden = metrics.iter().filter_map(|&metric| view.hidden_note(metric)).map(|note| format!("{note}."));
    let notes = view.others_note().into_iter().chain(view.query_notes(view.metric()));
    hidden.chain(notes.map(|note| format!("Note: {note}."))).collect()
}
