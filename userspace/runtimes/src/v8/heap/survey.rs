//! Reads an isolate's spaces as they were at one moment, although its thread keeps running.

use std::time::Duration;

use memsampler_process::TargetView;

use super::isolate::{Isolate, Progress};
use super::pages::Page;
use super::release::Release;
use super::spaces::{self, Space};

/// A scavenge takes about this long.
const PAUSE: Duration = Duration::from_millis(3);

/// An isolate with its spaces.
pub(super) struct Survey {
    pub isolate: Isolate,
    pub spaces: Vec<Space>,
    /// The collector's progress when the young spaces were read.
    pub progress: Progress,
}

/// What a survey starts from.
#[derive(Clone, Copy)]
pub(super) struct Surveyor<'a> {
    pub target: &'a TargetView<'a>,
    pub release: &'a Release,
    pub scanned: &'a [Page],
}

impl Surveyor<'_> {
    /// The `Heap` of each isolate. A page that is kept for reuse may still name that of a worker which has ended.
    pub fn heaps(&self) -> Vec<u64> {
        let is_listed = |page: &&Page| page.heap != 0 && page.next != 0;
        let mut spaces: Vec<_> = self.scanned.iter().filter(is_listed).map(|page| (page.heap, page.space)).collect();
        spaces.sort_unstable();
        spaces.dedup();
        spaces.retain(|&(heap, space)| spaces::name_of(self.target.memory, self.release, heap, space).is_some());
        spaces.dedup_by_key(|(heap, _)| *heap);
        spaces.into_iter().map(|(heap, _)| heap).collect()
    }

    /// Surveys `heap` and calls `copy`, again and again until no collection has disturbed either. Also says whether
    /// that was achieved: otherwise the result is that of the last attempt whose lists were whole.
    pub fn take<T>(&self, heap: u64, attempts: u32, copy: impl Fn(&Survey) -> T) -> Option<(Survey, T, bool)> {
        let attempts = if self.target.running.is_some() { attempts } else { 1 };
        let mut disturbed = None;
        for attempt in 1..=attempts {
            let survey = self.attempt(heap);
            if let Some(survey) = survey.filter(|survey| !survey.progress.is_collecting || attempt == attempts) {
                drop(disturbed.take());
                let copied = copy(&survey);
                let after = survey.isolate.progress(self.target.memory);
                if !survey.progress.is_collecting && after == Some(survey.progress) {
                    return Some((survey, copied, true));
                }
                disturbed = Some((survey, copied, false));
            } else if attempt < attempts {
                std::thread::sleep(PAUSE * attempt);
            }
        }
        disturbed
    }

    /// The old lists are long, but only a mark-compact takes pages from them. So they are read first, and the young
    /// ones alone must fit between two scavenges.
    fn attempt(&self, heap: u64) -> Option<Survey> {
        let memory = self.target.memory;
        let isolate = Isolate::read(memory, self.release, heap)?;
        let mut spaces = spaces::find(memory, self.release, &isolate, self.scanned);
        let before = isolate.progress(memory)?;
        spaces::read_lists(memory, self.release, &mut spaces, false)?;
        let progress = isolate.progress(memory)?;
        spaces::read_lists(memory, self.release, &mut spaces, true)?;
        spaces::find_unused(memory, &isolate, &mut spaces)?;
        (progress.full_collections == before.full_collections).then_some(Survey { isolate, spaces, progress })
    }
}
