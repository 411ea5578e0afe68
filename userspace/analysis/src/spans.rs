//! The program's own spans, and what was left out of them.

use memsampler_facts::units::{count, plural};
use memsampler_recording::schema::Event;

use crate::view::View;

impl<'a> View<'a> {
    /// The stored spans that reach into the range and pass `--where`, each with its duration.
    pub fn spans(&self) -> impl Iterator<Item = (&'a Event, u64)> {
        let spans = self.record.timeline.events.iter().filter_map(|event| Some((event, event.duration?)));
        spans.filter(|&(span, duration)| {
            let is_in_range = span.time <= self.to && span.time.saturating_add(duration) >= self.from;
            is_in_range && self.has_labels(span.label_set)
        })
    }

    /// Why the samples with a span's labels may be too few.
    pub(crate) fn label_notes(&self) -> Vec<String> {
        let quality = &self.record.quality;
        let note = |number: u64, text: fn(u64) -> String| (number > 0).then(|| text(number));
        let notes = [
            note(quality.lost_span_records, |lost| {
                format!("{} lost from the program's ring of spans and events", plural(lost, "record"))
            }),
            note(quality.unlabelled_samples, |samples| {
                format!(
                    "{} without span labels, since the spans at that moment are not known",
                    plural(samples, "sample")
                )
            }),
            note(quality.dropped_labels, |times| {
                let times = plural(times, "time");
                format!("A span's label has too many values, and was left out or shown as [other] {times}")
            }),
        ];
        notes.into_iter().flatten().collect()
    }

    /// Says so if the timeline has only some of the spans.
    pub(crate) fn unstored_spans_note(&self) -> Option<String> {
        let all = self.record.quality.spans;
        let unstored = self.record.quality.unstored_spans;
        let stored = count(all.saturating_sub(unstored));
        (unstored > 0).then(|| {
            format!(
                "Of {}, the timeline keeps {stored}, the longest of each name. All of them label samples.",
                plural(all, "span")
            )
        })
    }
}
