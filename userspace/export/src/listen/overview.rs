//! The page `/`: who grows, how fast, and why.

use std::cmp::Reverse;
use std::fmt::Write;

use memsampler_analysis::printable;
use memsampler_facts::units::{self, change, size};

use super::state::{PublishedProcess, ServerState};

/// A process counts as growing if its RSS has risen by this much, and lately by this many bytes a second.
const SMALLEST_GROWTH: i64 = 256 << 10;
const SLOWEST_GROWTH: f64 = 1024.0;
const OTHER_PAGES: &str = "/metrics\n/healthz\n/debug/pprof/PID/heap\n/debug/pprof/PID/METRIC\n";

/// The bytes a second by which it grows. A finding's rate sees through cycles and pauses, but may cover only a part.
fn growth(process: &PublishedProcess) -> Option<f64> {
    let recent =
        process.movement.rate.filter(|&rate| rate >= SLOWEST_GROWTH && process.movement.change >= SMALLEST_GROWTH);
    leak_rate(process).into_iter().chain(recent).reduce(f64::max)
}

fn leak_rate(process: &PublishedProcess) -> Option<f64> {
    process.findings().iter().filter_map(|finding| finding.rate).reduce(|sum, rate| sum + rate)
}

/// Leaks come first, then other growth, then other findings, and then the rest by size.
fn rank(process: &PublishedProcess) -> impl Ord + use<> {
    let growth = growth(process).unwrap_or(0.0) as i64;
    Reverse((leak_rate(process).is_some(), growth, !process.findings().is_empty(), process.movement.rss))
}

fn why(process: &PublishedProcess) -> String {
    let Some(brief) = &process.brief else { return String::new() };
    match (brief.findings.first(), &brief.rise) {
        (Some(finding), _) => finding.title(),
        (None, Some(rise)) if growth(process).is_some() || brief.unexplained.is_some() => rise.clone(),
        _ => String::new(),
    }
}

fn row([pid, service, rss, rate, change, span, time_left, why]: [&str; 8]) -> String {
    let line = format!("{pid:>7}  {service:<24.24}{rss:>10}{rate:>13}{change:>11}{span:>9}{time_left:>10}  {why}");
    format!("{}\n", line.trim_end())
}

fn row_of(process: &PublishedProcess) -> String {
    let movement = &process.movement;
    let rate = growth(process).or(movement.rate).map(|rate| format!("{}/s", change(rate as i64)));
    let span = rate.as_ref().map(|_| units::time(movement.span.as_nanos() as u64));
    row([
        &process.pid.to_string(),
        &printable(&movement.service),
        &size(movement.rss),
        &rate.unwrap_or_default(),
        &change(movement.change),
        &span.unwrap_or_default(),
        &process.time_left().map(units::time).unwrap_or_default(),
        &why(process),
    ])
}

fn write_details(text: &mut String, process: &PublishedProcess) {
    let unexplained = process.brief.as_ref().and_then(|brief| brief.unexplained.as_ref());
    if process.findings().is_empty() && unexplained.is_none() {
        return;
    }
    let _ = writeln!(text, "\n{} (pid {})", printable(&process.movement.service), process.pid);
    for finding in process.findings() {
        let _ =
            writeln!(text, "    {}, {} confidence: {}", finding.title(), finding.confidence.name(), finding.summary);
        let _ = writeln!(text, "        {}", finding.advice);
    }
    if let Some(unexplained) = unexplained {
        let _ = writeln!(text, "    unexplained: {unexplained}");
    }
}

pub(super) fn page(state: &ServerState) -> String {
    let mut processes = state.processes();
    processes.sort_by_cached_key(|process| rank(process));
    let growing = processes.iter().filter(|process| growth(process).is_some()).count();
    let with_findings = processes.iter().filter(|process| !process.findings().is_empty()).count();
    let mut text = format!("{} followed, {growing} growing, {with_findings} with findings\n\n", processes.len());
    text += &row(["pid", "service", "RSS", "growth", "change", "over", "limit in", "why"]);
    text.extend(processes.iter().map(|process| row_of(process)));
    processes.iter().for_each(|process| write_details(&mut text, process));
    text.push('\n');
    for counters in state.destinations() {
        let _ = writeln!(text, "{counters}");
    }
    text + OTHER_PAGES
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::time::Duration;

    use memsampler_analysis::brief::{Brief, BriefFinding};
    use memsampler_analysis::findings::{Confidence, Forecast, Kind, Verdict};

    use super::*;
    use crate::listen::state::Movement;
    use crate::push::Pusher;

    #[test]
    fn a_leak_comes_before_faster_growth_and_that_before_size() {
        let state = ServerState::new(Arc::new(Pusher::new(Arc::new(|_| {}))));
        for (pid, service, rss, rate) in [(1, "large\n", 900, 0.0), (2, "warming", 20, 9e6), (3, "leaky", 10, 0.0)] {
            let span = Duration::from_secs(30);
            state.set_movement(
                pid,
                Movement { service: service.into(), rss: rss << 20, change: 30 * rate as i64, span, rate: Some(rate) },
            );
        }
        let leak = BriefFinding {
            kind: Kind::NativeLeak,
            confidence: Confidence::High,
            bytes: 1 << 20,
            rate: Some(2048.0),
            culprit: Some("keep".into()),
            holder: None,
            summary: "It leaks.".into(),
            advice: "Free it.".into(),
        };
        let forecast = Some(Forecast { rate: 2048.0, time_left: Some(600_000_000_000) });
        state.set_brief(
            3,
            Brief { verdict: Verdict::Problem, findings: vec![leak], unexplained: None, rise: None, forecast },
        );
        let text = page(&state);
        let lines: Vec<String> = text.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" ")).collect();
        assert_eq!(lines[0], "3 followed, 2 growing, 1 with findings");
        assert!(
            lines[3].starts_with("3 leaky 10.0 MiB +2.0 KiB/s") && lines[3].ends_with("10 min native-leak in keep"),
            "{text}"
        );
        assert!(lines[4].starts_with("2 warming") && lines[5].starts_with("1 large\\n 900 MiB"), "{text}");
        assert_eq!(lines[7..10], ["leaky (pid 3)", "native-leak in keep, high confidence: It leaks.", "Free it."]);
    }
}
