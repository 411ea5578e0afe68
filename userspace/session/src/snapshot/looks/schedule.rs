//! Decides when a look is worth its cost. Times count from the start of the recording.

use memsampler_facts::contents::{Contents, Root};
use memsampler_facts::{SECOND, units};

use super::series::Series;
use crate::footprint::{Footprint, LEAST_RISE, has_climbed};

/// A command that has only just started holds nothing yet.
const COMMAND_DELAY: u64 = 3 * SECOND;
/// Looks are at least this far apart, and grow rarer as a recording ages.
const SHORTEST_PAUSE: u64 = 5 * SECOND;
/// It takes this many looks, and the last one, to see whether growth goes on.
const LOOKS_FOR_A_TREND: u32 = 5;
/// The pause after a look, in multiples of its CPU time: where the next has something to settle, and where it has not.
const PRESSING_PAUSE: u64 = 20;
const ROUTINE_PAUSE: u64 = 1000;
/// A process that keeps this many cores busy is at work for someone, and competes with the looks.
const BUSY_CORES: f64 = 0.2;
/// Such a process gets its second look this late, by when the probes have usually caught what that is to confirm.
const BUSY_PAUSE: u64 = 12 * SECOND;
/// A runtime's live objects are growing if they gain this many bytes a second.
const NOTABLE_RATE: f64 = 16.0 * 1024.0;
/// The most looks that are taken only to confirm what the probes have caught, each after this much more growth.
const MAX_CONFIRMATIONS: u32 = 3;
const CONFIRMATION_STEP: u64 = LEAST_RISE;

/// Which looks a recording gets.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum LookPolicy {
    /// One at its start, one at its end, and some in between.
    Throughout,
    /// The same for a command that is just starting.
    AfterLaunch,
    /// Only while its memory climbs, as for each of the agent's processes.
    WhenClimbing,
}

/// What is known of a process without a look.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Signs {
    pub(crate) time: u64,
    pub(crate) footprint: Footprint,
    /// Whether bursts have caught blocks of a size that piles up, which only a look can confirm.
    pub(crate) has_caught: bool,
}

pub(super) struct Schedule {
    policy: LookPolicy,
    looks: u32,
    /// The signs, and the process's CPU time, when the latest look began. The footprint is the lowest since then.
    last: Option<Signs>,
    cpu_time: u64,
    /// The CPU time that the latest look took.
    cost: u64,
    asked_at: u64,
    /// The time and the bytes of a runtime's live objects at the first look, and at the latest.
    first_objects: Option<(u64, u64)>,
    last_objects: Option<(u64, u64)>,
    are_objects_growing: bool,
    confirmations: u32,
    series: Series,
}

impl Schedule {
    pub(super) fn new(policy: LookPolicy) -> Self {
        Self {
            policy,
            looks: 0,
            last: None,
            cpu_time: 0,
            cost: 0,
            asked_at: 0,
            first_objects: None,
            last_objects: None,
            are_objects_growing: false,
            confirmations: 0,
            series: Series::default(),
        }
    }

    /// Says whether to look now. `cpu_time` reads the process's.
    pub(super) fn is_due(&mut self, signs: Signs, cpu_time: impl Fn() -> u64) -> bool {
        let last = self.last.get_or_insert(signs);
        last.footprint = last.footprint.lowest(signs.footprint);
        let last = *last;
        match self.policy {
            LookPolicy::Throughout if self.looks == 0 => true,
            LookPolicy::AfterLaunch if self.looks == 0 => signs.time >= COMMAND_DELAY,
            LookPolicy::WhenClimbing => {
                self.series.is_due(signs.time, signs.footprint, last.footprint, self.would_confirm(signs, last))
            }
            _ => self.is_due_alone(signs, last, &cpu_time),
        }
    }

    /// Counts a look that begins now.
    pub(super) fn begin(&mut self, signs: Signs, cpu_time: u64) {
        self.looks += 1;
        self.series.begin(signs.time, signs.footprint);
        self.confirmations += u32::from(self.last.is_some_and(|last| self.would_confirm(signs, last)));
        self.last = Some(signs);
        self.cpu_time = cpu_time;
    }

    fn would_confirm(&self, signs: Signs, last: Signs) -> bool {
        let is_news = !last.has_caught || signs.footprint.malloc >= last.footprint.malloc + CONFIRMATION_STEP;
        signs.has_caught && is_news && self.confirmations < MAX_CONFIRMATIONS
    }

    fn is_due_alone(&mut self, signs: Signs, last: Signs, cpu_time: impl Fn() -> u64) -> bool {
        let pause = signs.time.saturating_sub(last.time);
        if pause < SHORTEST_PAUSE.max(last.time / 3).max(self.cost * PRESSING_PAUSE)
            || signs.time < self.asked_at + SECOND
        {
            return false;
        }
        self.asked_at = signs.time;
        if has_climbed(signs.footprint.own, last.footprint.own) || self.would_confirm(signs, last) {
            return true;
        }
        let worked = cpu_time().saturating_sub(self.cpu_time);
        let is_busy = worked as f64 >= BUSY_CORES * pause as f64;
        let wants_trend = match self.looks {
            1 if is_busy => pause >= BUSY_PAUSE,
            ..LOOKS_FOR_A_TREND => !is_busy || self.are_objects_growing,
            _ => false,
        };
        // The timers of an idle runtime use a little time and memory, which is no reason to look again.
        let has_changed = worked > self.cost || signs.footprint.own >= last.footprint.own + CONFIRMATION_STEP;
        wants_trend || (has_changed && pause >= self.cost * if is_busy { ROUTINE_PAUSE } else { ROUTINE_PAUSE / 10 })
    }

    /// Takes what the latest look found, and the CPU time that it took.
    pub(super) fn end(&mut self, contents: Option<&Contents>, cost: u64) {
        self.cost = cost;
        if contents.is_none_or(|contents| contents.is_cut_short) {
            self.series.give_up();
        }
        let Some(contents) = contents else { return };
        let live = contents.rows.iter().filter(|row| row.is_managed && row.root() != Root::Garbage);
        let objects = (contents.time, live.map(|row| row.bytes).fold(0, u64::saturating_add));
        let has_grown_since = |(time, bytes): (u64, u64)| {
            objects.1.saturating_sub(bytes) as f64 > NOTABLE_RATE * units::seconds(objects.0.saturating_sub(time))
        };
        self.are_objects_growing =
            [self.first_objects, self.last_objects].into_iter().all(|then| then.is_some_and(has_grown_since));
        self.first_objects.get_or_insert(objects);
        self.last_objects = Some(objects);
        // Blocks that are lost need no further proof, while held ones must be seen to keep growing.
        let mut lost = contents.rows.iter().filter(|row| row.root() == Root::Lost);
        if self.confirmations > 0 && lost.any(|row| row.bytes >= CONFIRMATION_STEP / 2 && !row.births.is_empty()) {
            self.confirmations = MAX_CONFIRMATIONS;
        }
    }
}

#[cfg(test)]
mod tests {
    use memsampler_facts::MILLISECOND;

    use super::*;

    /// The seconds of a minute at which looks of 200 ms begin, for a process that keeps `cores` busy.
    fn looks(cores: f64, signs: impl Fn(u64) -> Signs) -> Vec<u64> {
        let mut schedule = Schedule::new(LookPolicy::Throughout);
        let is_due = |&second: &u64| {
            let time = second * SECOND;
            let signs = Signs { time, ..signs(second) };
            let cpu_time = (time as f64 * cores) as u64;
            let is_due = schedule.is_due(signs, || cpu_time);
            if is_due {
                schedule.begin(signs, cpu_time);
                schedule.end(None, 200 * MILLISECOND);
            }
            is_due
        };
        (0..60).filter(is_due).collect()
    }

    #[test]
    fn a_busy_service_whose_memory_is_steady_gets_two_looks() {
        assert_eq!(looks(1.0, |_| Signs::default()), [0, 12]);
    }

    #[test]
    fn climbing_memory_and_a_quiet_process_get_enough_for_a_trend() {
        let climbing =
            |second| Signs { footprint: Footprint { own: second << 20, ..Footprint::default() }, ..Signs::default() };
        assert_eq!(looks(1.0, climbing)[..5], [0, 5, 10, 15, 20]);
        assert_eq!(looks(0.0, |_| Signs::default()), [0, 5, 10, 15, 20]);
    }

    #[test]
    fn only_real_work_gets_a_quiet_process_more_looks() {
        assert_eq!(looks(0.002, |_| Signs::default()), [0, 5, 10, 15, 20]);
        assert_eq!(looks(0.05, |_| Signs::default()), [0, 5, 10, 15, 20, 40]);
    }

    #[test]
    fn what_the_probes_have_caught_is_confirmed_at_once() {
        assert_eq!(looks(1.0, |second| Signs { has_caught: second >= 30, ..Signs::default() }), [0, 12, 30]);
    }
}
