//! Measures one arena by the cheaper method, and tries again if it was torn.

use super::Usage;
use super::arena::Arena;
use super::fastbins::{Failure, Fastbins};
use super::memory::Memory;
use super::pace::Pace;
use super::segments::Survey;
use super::spans::AddrRange;
use super::tally::Tally;
use super::{bins, walk};

const MAX_MEASUREMENTS: usize = 3;
const MAX_SURVEYS: usize = 24;
/// Later surveys wait, in case the thread that is resizing the arena has been preempted.
const SURVEYS_WITHOUT_PAUSE: usize = 8;

/// The arena's address space and usage, or `None` if not even its size can be read.
pub(super) fn arena(
    memory: &Memory,
    pace: &Pace,
    arena: Arena,
    mut survey: impl FnMut() -> Option<Survey>,
) -> Option<(Vec<AddrRange>, Usage)> {
    let mut best: Option<(Vec<AddrRange>, Usage)> = None;
    for _ in 0..MAX_MEASUREMENTS {
        let Some(survey) = steady_survey(pace, &mut survey) else { break };
        let measured = if survey.is_consistent { measure(memory, pace, arena, &survey) } else { Err(Failure::Torn) };
        let usage = measured.unwrap_or_else(|_| Usage {
            unread: memory.resident_bytes(&survey.owned),
            unread_size: survey.size,
            ..Usage::default()
        });
        // Swapped headers stay out of reach, however often they are tried.
        let has_swap = |span: &AddrRange| memory.mapping_at(span.start).is_some_and(|mapping| mapping.usage.swap > 0);
        let is_final = usage.unread_size <= survey.size / 100
            || measured == Err(Failure::TooCostly)
            || survey.owned.iter().any(has_swap);
        if best.as_ref().is_none_or(|(_, best)| usage.unread_size < best.unread_size) {
            best = Some((survey.owned, usage));
        }
        if is_final {
            break;
        }
        pace.pause();
    }
    best
}

fn steady_survey(pace: &Pace, mut survey: impl FnMut() -> Option<Survey>) -> Option<Survey> {
    let mut latest = survey()?;
    for attempt in 1..MAX_SURVEYS {
        if latest.is_consistent {
            break;
        }
        if attempt >= SURVEYS_WITHOUT_PAUSE {
            pace.pause();
        }
        let Some(next) = survey() else { break };
        latest = next;
    }
    Some(latest)
}

fn measure(memory: &Memory, pace: &Pace, arena: Arena, survey: &Survey) -> Result<Usage, Failure> {
    let mut tally = Tally::new(memory, &survey.owned);
    let mut fastbins = Fastbins::new(memory, survey);
    fastbins.count(arena, &mut tally)?;
    match bins::follow(memory, pace, arena, survey) {
        Some(free) => free.into_iter().for_each(|chunk| tally.add_free(chunk)),
        None => walk::walk(memory, pace, arena, survey, &mut tally),
    }
    if fastbins.were_consolidated() { Err(Failure::Torn) } else { Ok(tally.finish(memory, survey)) }
}
