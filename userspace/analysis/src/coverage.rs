//! The times at which malloc was watched, and the gaps between them.

use memsampler_facts::units;
use memsampler_recording::schema::Event;

/// For how much of a range malloc was watched.
#[derive(Debug, Clone, Copy, Default)]
pub struct Coverage {
    /// Nanoseconds in which allocations were sampled.
    pub(crate) watched: u64,
    /// Nanoseconds from when malloc was first watched to the end of the range.
    pub(crate) elapsed: u64,
    /// The end of the last gap in which frees went unseen, or the range's end if that gap still lasts. Whatever is
    /// older and looks live is only a candidate.
    pub(crate) last_gap: Option<u64>,
    watched_since_gap: u64,
    /// Whether the range holds blocks from before the recording, and frees went unseen then.
    pub(crate) has_earlier_gaps: bool,
}

impl Coverage {
    pub(crate) fn of(events: &[Event], from: u64, to: u64, has_earlier_gaps: bool) -> Self {
        let marks: Vec<&Event> = events.iter().filter(|event| event.is_coverage() && event.time <= to).collect();
        let ends = marks.iter().skip(1).map(|next| next.time).chain([to]);
        let mut coverage = Self { has_earlier_gaps, ..Self::default() };
        for (mark, end) in marks.iter().zip(ends).filter(|(_, end)| *end > from) {
            let length = end.saturating_sub(mark.time.max(from));
            coverage.elapsed = coverage.elapsed.saturating_add(length);
            match mark.name.as_str() {
                Event::MALLOC_WATCHED => coverage.watched = coverage.watched.saturating_add(length),
                Event::MALLOC_UNWATCHED => coverage.last_gap = Some(end),
                _ => {}
            }
        }
        Self { watched_since_gap: to.saturating_sub(coverage.last_gap.unwrap_or(from)), ..coverage }
    }

    pub(crate) fn was_watched(&self) -> bool {
        self.watched > 0
    }

    /// Whether some blocks that look live are only candidates.
    pub fn has_gaps(&self) -> bool {
        self.last_gap.is_some() || self.has_earlier_gaps
    }

    /// Whether the gaps are too short to matter. A free that is missed in one leaves a single step, and no trend.
    pub(crate) fn has_only_brief_gaps(&self) -> bool {
        self.share() >= 0.85
    }

    /// Whether long gaps leave less than half of a range of this length, at its end, in which every free was seen.
    pub(crate) fn is_partial(&self, length: u64) -> bool {
        self.last_gap.is_some() && !self.has_only_brief_gaps() && self.watched_since_gap < length / 2
    }

    /// The fraction of the time in which allocations were sampled.
    pub fn share(&self) -> f64 {
        self.watched as f64 / self.elapsed.max(1) as f64
    }

    pub(crate) fn caveat(&self) -> Option<String> {
        if !self.was_watched() {
            return Some("malloc was not watched, so the malloc metrics are empty".to_owned());
        }
        self.last_gap.map(|_| {
            let watched = units::time(self.watched);
            let elapsed = units::time(self.elapsed);
            format!(
                "to keep the overhead low, malloc was watched for only {watched} of {elapsed}. The malloc metrics hold \
                 just the calls made then, and a block that they list may have been freed unseen"
            )
        })
    }
}
