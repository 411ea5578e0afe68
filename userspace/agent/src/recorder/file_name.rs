//! The names of recordings, such as `20260102T030405.678Z-Shop-1234.msrec`. They sort in order of time.

use memsampler_recording::Recording;

const SUFFIX: &str = ".msrec";
const KILL_SUFFIX: &str = ".oom.msrec";
/// A timestamp with each of its digits replaced by 0.
const TIMESTAMP_SHAPE: &str = "00000000T000000.000Z";

/// Returns the name under which the agent stores `window`.
pub(super) fn of(window: &Recording, is_kill: bool) -> String {
    let service = window.header.labels.iter().find(|label| label.key == "service");
    let pid = window.processes.values().next().map_or(0, |record| record.process.pid);
    format(window.header.wall_clock, service.map_or("process", |label| &label.text), pid, is_kill)
}

/// `start` is in nanoseconds since 1970.
pub(super) fn format(start: u64, service: &str, pid: u32, is_kill: bool) -> String {
    let timestamp = jiff::Timestamp::from_nanosecond(start.into()).unwrap_or_default().strftime("%Y%m%dT%H%M%S%.3fZ");
    let sanitize = |c: char| if c.is_ascii_alphanumeric() || "._-".contains(c) { c } else { '_' };
    let service: String = service.chars().take(64).map(sanitize).collect();
    format!("{timestamp}-{service}-{pid}{}", if is_kill { KILL_SUFFIX } else { SUFFIX })
}

/// Returns the process that a file is about, and whether it was killed, or `None` if the agent gives no such name.
pub(super) fn parse(name: &str) -> Option<(&str, bool)> {
    let (timestamp, rest) = name.split_at_checked(TIMESTAMP_SHAPE.len())?;
    let shape: String = timestamp.chars().map(|c| if c.is_ascii_digit() { '0' } else { c }).collect();
    let process = rest.strip_suffix(KILL_SUFFIX).or(rest.strip_suffix(SUFFIX))?.strip_prefix('-')?;
    let has_pid = process.rsplit_once('-')?.1.parse::<u32>().is_ok();
    (shape == TIMESTAMP_SHAPE && has_pid).then_some((process, name.ends_with(KILL_SUFFIX)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_plain_and_only_ours_are_recognised() {
        let name = format(1_767_323_045_000_000_000, "../a b\n", 7, true);
        assert_eq!((&*name, parse(&name)), ("20260102T030405.000Z-.._a_b_-7.oom.msrec", Some((".._a_b_-7", true))));
        for other in [
            "mine.msrec",
            "20260102T030405.000Z-Shop-7-keep.msrec",
            "ééééééééééé-a-7.msrec",
            "20260102T030405.000Z-a-7.txt",
        ] {
            assert_eq!(parse(other), None);
        }
    }
}
