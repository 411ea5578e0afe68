//! What was lost or estimated.

use memsampler_recording::schema::Metric;

use crate::units::{self, plural};
use crate::view::View;

pub(crate) fn caveats(view: &View<'_>) -> Vec<String> {
    let header = &view.recording.header;
    let quality = &view.record.quality;
    let unread = view.ledgers().last().and_then(|ledger| ledger.malloc).filter(|malloc| malloc.unread > 0);
    let unread = unread.map(|malloc| {
        format!("{} of malloc's memory changed too fast to be read, and counts as unknown.", units::size(malloc.unread))
    });
    let damage = view.recording.damage.as_ref().map(|damage| format!("The recording is read only in part: {damage}."));
    if header.is_snapshot {
        return [damage, unread].into_iter().flatten().chain(query(view)).chain(quality.warnings.clone()).collect();
    }
    let counted =
        |number: u64, noun: &str, rest: &str| (number > 0).then(|| format!("{} {rest}", plural(number, noun)));
    let losses = [
        damage,
        counted(
            quality.lost_events,
            "event",
            "lost for want of room: a lost free looks like a leak. Raise --sample-interval.",
        ),
        counted(quality.lost_stacks, "stack", "lost for want of room; the bytes count under [stack lost]."),
        counted(
            quality.untracked_blocks,
            "sampled block",
            "missing from malloc-live: the table was full. Raise --sample-interval.",
        ),
        counted(quality.lost_runtime_events, "runtime event", "lost, so some names or GCs may be missing."),
        counted(quality.overflowed, "item", "did not fit memsampler's tables."),
    ];
    let mut caveats: Vec<String> = losses.into_iter().flatten().collect();
    caveats.extend(view.label_doubts().into_iter().map(|doubt| doubt + "."));

    let mut stacks = vec![plural(quality.samples, "stack")];
    stacks.extend(
        (quality.truncated_stacks > 0).then(|| format!("{} truncated", units::count(quality.truncated_stacks))),
    );
    stacks.extend(counted(view.unnamed_managed_frames() as u64, "managed frame", "without a name"));
    stacks.extend(caveats.is_empty().then(|| "nothing lost".to_owned()));
    let sampling = match header.sample_interval {
        _ if view.total(Metric::GcAlloc).is_estimate() => " A size with ~ is estimated from samples.",
        _ if !view.coverage.was_watched() => "",
        Some(0) => " Every allocation was taken.",
        _ => " A size with ~ is estimated from samples.",
    };
    if view.is_pprof() {
        let present = view.recorded_names().join(", ");
        caveats.insert(0, format!("Read from a pprof file, whose values may be estimates. Its metrics: {present}."));
    } else if view.is_imported() {
        let source = &header.imported_from;
        caveats.insert(0, format!("Read from a {source} file, which says nothing of native memory.{sampling}"));
    } else {
        caveats.insert(0, format!("{}.{sampling}", stacks.join(", ")));
        caveats.extend(view.malloc_caveat().map(|caveat| format!("Note: {caveat}")));
    }
    caveats.extend(view.unwatched_hooks_note().map(|note| format!("Note: {note}.")));
    caveats.extend(query(view));
    caveats.extend(counted(quality.dismissed_blocks, "candidate", "dismissed as churn."));
    if header.min_size > 0 {
        caveats.push(format!(
            "Calls below {} have no stack, and smaller mallocs are left out.",
            units::size(header.min_size)
        ));
    }
    caveats.extend(unread);
    if let Some(last) =
        view.ledgers().last().filter(|last| quality.unchecked_resident > last.rss / 50 && view.query.to.is_none())
    {
        let time = units::time(last.time);
        let bytes = units::size(quality.unchecked_resident);
        caveats.push(format!(
            "The ledger is from {time} in. The {bytes} that came after it is estimated from page faults."
        ));
    }
    caveats.extend(counted(quality.unstored_events, "event", "counted, but too many for their payloads to be kept."));
    caveats.extend(view.unstored_spans_note());
    caveats.extend(counted(quality.forks, "fork", "not followed."));
    caveats.extend(counted(quality.children, "fork", "from before the attach not followed."));
    caveats.extend(quality.warnings.iter().cloned());
    caveats
}

/// What the report leaves out or the query hides, and what in the query matches nothing.
fn query(view: &View<'_>) -> Vec<String> {
    let overview = [Metric::MallocLive, Metric::Resident, Metric::GcAlloc, Metric::GcLive, Metric::Events, Metric::Cpu];
    let metrics = if view.query.metric.is_some() { view.query.metric.as_slice() } else { &overview };
    let hidden = metrics.iter().filter_map(|&metric| view.hidden_note(metric)).map(|note| format!("{note}."));
    let notes = view.others_note().into_iter().chain(view.query_notes(view.metric()));
    hidden.chain(notes.map(|note| format!("Note: {note}."))).collect()
}
