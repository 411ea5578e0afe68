//! Aims the bursts of a busy process's malloc probes at the sizes of block that pile up in its heap.
//!
//! Surveys of the heap's blocks tell which sizes those are. The bursts then get the whole budget until they have caught
//! enough such blocks being born. Before and after, they use next to none of it.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use memsampler_allocators::heaps::HeapReader;
use memsampler_capture::{Aim, Effort};
use memsampler_contents::Progress;
use memsampler_facts::SECOND;
use memsampler_model::{BlockSizes, Pileup, SizeHistory};
use memsampler_process::Process;

use crate::build::pipeline::Pipeline;
use crate::request::Request;
use crate::side_job::SideJob;

/// It takes this many surveys to see that a size keeps growing, so they come in quick succession.
const SURVEYS_AT_ONCE: u32 = 3;
const SHORTEST_PAUSE: u64 = 2 * SECOND;
/// The pause after a survey is at least this many times its CPU time: within those first ones, when the allocator's
/// count has risen, and otherwise.
const PAUSE_AT_ONCE: u64 = 5;
const PAUSE_IF_RISEN: u64 = 200;
const PAUSE_OTHERWISE: u64 = 2000;
/// A rise of the allocator's count by this much is worth a survey.
const NOTABLE_RISE: u64 = 256 << 10;
const LONGEST_SURVEY: Duration = Duration::from_secs(30);
/// The bursts get the whole budget for this long, if they catch nothing, and then again after four times as long.
const LONGEST_SEARCH: u64 = 90 * SECOND;

/// Lists the blocks of every allocator. It reads no more than their headers and the allocators' own tables.
fn survey(process: &Process, progress: &Progress) -> io::Result<BlockSizes> {
    let deadline = Instant::now() + LONGEST_SURVEY;
    let memory = process.memory()?;
    let mappings = process.smaps()?;
    let resident = memsampler_census::resident_runs(process, &mappings)?;
    let target = process.view(&memory, &mappings, &resident);
    let mut reader = HeapReader::default();
    reader.read(&target);
    let mut sizes = BlockSizes::default();
    let mut count = 0u64;
    let mut is_cut_short = false;
    reader.blocks(&target, &mut |block| {
        sizes.add(block.end.saturating_sub(block.start));
        count += 1;
        is_cut_short = count.is_multiple_of(1 << 16) && (progress.is_stopped() || Instant::now() > deadline);
        !is_cut_short
    });
    if is_cut_short || sizes.is_empty() { Err(io::Error::other("the heap cannot be listed")) } else { Ok(sizes) }
}

/// The latest survey that has ended.
#[derive(Clone, Copy, Default)]
struct LastSurvey {
    time: u64,
    cost: u64,
    /// The lowest that the allocator's count has been since.
    malloc_floor: u64,
    has_failed: bool,
}

/// The aim of one process's probes. Times count from the start of its recording.
pub(crate) struct Aiming {
    process: Arc<Process>,
    /// Whether it is one of many, and so is surveyed only once its memory climbs.
    waits_for_rise: bool,
    history: SizeHistory,
    surveys: u32,
    /// The survey that is under way, and when it began.
    current: Option<(u64, SideJob<BlockSizes>)>,
    last: LastSurvey,
    pileups: Vec<Pileup>,
    searching_since: Option<u64>,
    /// Whether enough blocks have been caught of the sizes that pile up.
    pub(crate) has_caught: bool,
    judged_at: u64,
    aim: Aim,
}

impl Aiming {
    pub(crate) fn new(process: Arc<Process>, waits_for_rise: bool) -> Self {
        Self {
            process,
            waits_for_rise,
            history: SizeHistory::default(),
            surveys: 0,
            current: None,
            last: LastSurvey { malloc_floor: u64::MAX, ..LastSurvey::default() },
            pileups: Vec::new(),
            searching_since: None,
            has_caught: false,
            judged_at: 0,
            aim: Aim::default(),
        }
    }

    pub(crate) fn poll(&mut self, time: u64, may_survey: bool, pipeline: &mut Pipeline) {
        self.last.malloc_floor = self.last.malloc_floor.min(pipeline.footprint.malloc);
        if let Some((began, job)) = self.current.take_if(|(_, job)| job.is_finished()) {
            self.add_survey(began, job, pipeline);
        } else if !pipeline.has_bursts() || (self.judged_at > 0 && time < self.judged_at + SECOND / 2) {
            return;
        }
        self.judged_at = time;
        if may_survey && self.current.is_none() && self.is_survey_due(time, pipeline.footprint.malloc) {
            let process = self.process.clone();
            self.current = Some((time, SideJob::start("survey", move |progress| survey(&process, progress))));
        }
        let total: f64 = self.pileups.iter().map(|pileup| pileup.rate).sum();
        let mut large = self.pileups.iter().filter(|pileup| pileup.rate >= total / 5.0);
        self.has_caught = total > 0.0 && large.all(|pileup| pipeline.builder.model.has_caught(&pileup.sizes));
        let sizes = self.pileups.iter().map(|pileup| pileup.sizes.clone()).collect();
        let aim = Aim { sizes, effort: self.effort(time) };
        if aim != self.aim {
            self.aim = aim.clone();
            pipeline.requests.send(Request::AimProbes(aim));
        }
    }

    fn add_survey(&mut self, time: u64, job: SideJob<BlockSizes>, pipeline: &mut Pipeline) {
        let (sizes, cost) = job.finish();
        self.surveys += 1;
        self.last = LastSurvey { time, cost, malloc_floor: pipeline.footprint.malloc, has_failed: sizes.is_err() };
        if let Ok(sizes) = sizes {
            self.history.add(time, sizes);
            self.pileups = self.history.pileups(Aim::MAX_RANGES);
            pipeline.builder.model.set_growth_rate(self.pileups.iter().map(|pileup| pileup.rate).reduce(|a, b| a + b));
        }
    }

    fn is_survey_due(&self, time: u64, malloc_bytes: u64) -> bool {
        let has_risen = malloc_bytes >= self.last.malloc_floor.saturating_add(NOTABLE_RISE);
        let pause_per_cost = match self.surveys {
            0 => return has_risen || !self.waits_for_rise,
            _ if self.last.has_failed => PAUSE_OTHERWISE,
            1..SURVEYS_AT_ONCE => PAUSE_AT_ONCE,
            _ if has_risen && !self.has_caught => PAUSE_IF_RISEN,
            _ if has_risen || !self.waits_for_rise => PAUSE_OTHERWISE,
            _ => return false,
        };
        // Each pause is longer than the last, so that a slow leak has the time to show.
        let doubled = SHORTEST_PAUSE << self.surveys.saturating_sub(SURVEYS_AT_ONCE - 1).min(4);
        time >= self.last.time + doubled.max(self.last.cost * pause_per_cost)
    }

    fn effort(&mut self, time: u64) -> Effort {
        if self.pileups.is_empty() || self.has_caught {
            self.searching_since = None;
            // Without surveys, only the bursts themselves can find a leak.
            return if self.last.has_failed && !self.has_caught { Effort::Full } else { Effort::Low };
        }
        let searched = time - *self.searching_since.get_or_insert(time);
        if searched % (5 * LONGEST_SEARCH) < LONGEST_SEARCH { Effort::Full } else { Effort::Low }
    }
}
