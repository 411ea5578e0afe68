//! Holds a report against a case's known answer.

use crate::answers::{Case, Grade};
use crate::report::{Finding, Report};

/// How far a size may be from the known one.
const TOLERANCE: f64 = 0.25;

/// A grade and the reasons for it.
#[derive(Debug, Default)]
pub struct Judgement {
    /// The worst grade that any check gave.
    pub grade: Grade,
    /// Each miss, and what stood in for a function.
    pub notes: Vec<String>,
}

impl Judgement {
    fn note(&mut self, grade: Grade, note: String) {
        self.grade = self.grade.min(grade);
        self.notes.push(note);
    }
}

/// Judges the report of a recording.
pub fn judge(case: &Case, report: &Report) -> Judgement {
    let mut judgement = Judgement::default();
    match report.findings.split_first() {
        None if case.is_healthy() => check_verdict(case, report, &mut judgement),
        None => judgement.note(Grade::Silent, silence(report)),
        Some((first, _)) if !case.kinds.contains(&first.kind) => judgement.note(Grade::Wrong, wrong_kind(case, first)),
        Some((first, others)) => {
            check_verdict(case, report, &mut judgement);
            check_culprit(case, first, &mut judgement);
            check_size(case, first, &mut judgement);
            check_advice(case, first, &mut judgement);
            for other in others.iter().filter(|other| !case.other_causes.contains(&other.kind)) {
                judgement.note(Grade::PartlyRight, format!("a further finding, {}", describe(other)));
            }
        }
    }
    judgement
}

/// Judges what `explain` says once the growth has stopped, when no stack or rate can be known.
pub fn judge_late(case: &Case, report: &Report) -> Judgement {
    let mut judgement = Judgement::default();
    let largest = report.contents.iter().flatten().next();
    let known = largest.and_then(|row| known_holder_or_type(case, &row.holder, &row.type_name));
    match (report.findings.first(), known) {
        (None, _) if case.is_healthy() => {}
        (Some(first), _) if case.kinds.contains(&first.kind) => {}
        (None, Some(known)) => judgement.note(Grade::Right, format!("by its {known} in the contents")),
        (Some(first), Some(known)) => {
            judgement
                .note(Grade::PartlyRight, format!("its {known} is in the contents, but {}", wrong_kind(case, first)));
        }
        (Some(first), None) => judgement.note(Grade::Wrong, wrong_kind(case, first)),
        (None, None) => judgement.note(Grade::Silent, silence(report)),
    }
    judgement
}

fn silence(report: &Report) -> String {
    report.verdict.as_ref().map_or("no finding".into(), |verdict| format!("no finding, and the verdict is {verdict}"))
}

fn describe(finding: &Finding) -> String {
    match &finding.culprit {
        Some(Some(culprit)) => format!("{} in {culprit}", finding.kind),
        _ => finding.kind.clone(),
    }
}

fn wrong_kind(case: &Case, finding: &Finding) -> String {
    let expected = if case.is_healthy() { "healthy".into() } else { case.kinds.join(" or ") };
    format!("{}, not {expected}", describe(finding))
}

fn check_verdict(case: &Case, report: &Report, judgement: &mut Judgement) {
    if let Some(verdict) = report.verdict.as_ref().filter(|&verdict| *verdict != case.verdict) {
        judgement.note(Grade::PartlyRight, format!("the verdict is {verdict}"));
    }
}

/// Whether `text` has one of `names`, and not just as a part of a longer identifier.
fn names_any(text: &str, names: &[String]) -> bool {
    let continues = |character: char| character.is_alphanumeric() || character == '_';
    let is_whole = |(start, name): (usize, &str)| {
        !text[..start].ends_with(continues) && !text[start + name.len()..].starts_with(continues)
    };
    names.iter().any(|name| text.match_indices(name.as_str()).any(is_whole))
}

fn known_holder_or_type(case: &Case, holder: &Option<Vec<String>>, type_name: &Option<String>) -> Option<&'static str> {
    if holder.iter().flatten().any(|step| names_any(step, &case.holders)) {
        return Some("holder");
    }
    type_name.as_ref().is_some_and(|name| names_any(name, &case.types)).then_some("type")
}

fn check_culprit(case: &Case, finding: &Finding, judgement: &mut Judgement) {
    let Some(expected) = case.functions.first() else { return };
    let named = finding.culprit.as_ref().map_or(Some(&finding.summary), Option::as_ref);
    if named.is_some_and(|text| names_any(text, &case.functions)) {
        return;
    }
    // For managed objects, the holder or the type is much of the answer.
    let known = known_holder_or_type(case, &finding.holder, &finding.type_name);
    let stand_in = known.filter(|_| finding.kind == "managed-leak");
    match (finding.culprit.as_ref().and_then(Option::as_ref), stand_in) {
        (None, _) => judgement.note(Grade::PartlyRight, format!("does not name {expected}")),
        (Some(culprit), Some(_)) => judgement.note(Grade::PartlyRight, format!("blames {culprit}, not {expected}")),
        (Some(culprit), None) => judgement.note(Grade::Wrong, format!("blames {culprit}, not {expected}")),
    }
}

fn check_size(case: &Case, finding: &Finding, judgement: &mut Judgement) {
    let mean_rate = finding.bytes.zip(finding.observed_seconds).map(|(bytes, seconds)| bytes / seconds);
    let (found, expected, unit) = match (case.bytes_per_second, case.bytes) {
        (Some(rate), _) => (finding.bytes_per_second.or(mean_rate), rate, "MB/s"),
        (None, Some(bytes)) => (finding.bytes, bytes, "MB"),
        (None, None) => return,
    };
    let found = found.unwrap_or(0.0);
    let is_near = (found - expected).abs() <= expected * TOLERANCE;
    if !is_near {
        judgement.note(Grade::PartlyRight, format!("{:.2} {unit}, not {:.2}", found / 1e6, expected / 1e6));
    }
}

fn check_advice(case: &Case, finding: &Finding, judgement: &mut Judgement) {
    let advice = finding.advice.to_lowercase();
    let has = |choices: &&String| choices.split('|').any(|words| advice.contains(&words.to_lowercase()));
    for missing in case.advice_has.iter().filter(|choices| !has(choices)) {
        judgement.note(Grade::PartlyRight, format!("the advice lacks {missing}"));
    }
    for unwanted in case.advice_lacks.iter().filter(has) {
        judgement.note(Grade::PartlyRight, format!("the advice has {unwanted}"));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn leak() -> Case {
        Case {
            verdict: "problem".into(),
            kinds: vec!["native-leak".into(), "managed-leak".into()],
            functions: vec!["open".into()],
            holders: vec!["sessions".into()],
            bytes_per_second: Some(1000.0),
            advice_has: vec!["free|close".into()],
            advice_lacks: vec!["Dispose".into()],
            ..Case::default()
        }
    }

    /// The right finding for `leak`, but for `changes`.
    fn finding(changes: Value) -> Value {
        let mut finding = json!({
            "kind": "native-leak", "culprit": "app::open(int)", "bytes_per_second": 1200, "summary": "", "advice": "Close it.",
        });
        finding.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        finding
    }

    fn report(verdict: &str, findings: &[Value]) -> Report {
        serde_json::from_value(json!({"verdict": verdict, "findings": findings})).unwrap()
    }

    #[test]
    fn grades_each_kind_of_miss() {
        for (changes, grade) in [
            (json!({}), Grade::Right),
            (json!({"kind": "gc-retention"}), Grade::Wrong),
            (json!({"culprit": "reopen"}), Grade::Wrong),
            (json!({"culprit": null, "summary": "open"}), Grade::PartlyRight),
            (json!({"culprit": null, "holder": ["App.sessions"]}), Grade::PartlyRight),
            (json!({"culprit": null, "holder": ["App.sessions"], "kind": "managed-leak"}), Grade::PartlyRight),
            (json!({"bytes_per_second": 1300}), Grade::PartlyRight),
            (json!({"advice": "Restart."}), Grade::PartlyRight),
            (json!({"advice": "Close or dispose it."}), Grade::PartlyRight),
        ] {
            assert_eq!(judge(&leak(), &report("problem", &[finding(changes.clone())])).grade, grade, "{changes}");
        }
        let twice = [finding(json!({})), finding(json!({}))];
        assert_eq!(judge(&leak(), &report("problem", &twice)).grade, Grade::PartlyRight);
        assert_eq!(judge(&leak(), &report("unexplained", &[])).grade, Grade::Silent);
    }

    #[test]
    fn a_healthy_program_must_be_called_healthy() {
        let case = Case { verdict: "healthy".into(), ..Case::default() };
        assert_eq!(judge(&case, &report("healthy", &[])).grade, Grade::Right);
        assert_eq!(judge(&case, &report("unexplained", &[])).grade, Grade::PartlyRight);
        assert_eq!(judge(&case, &report("problem", &[finding(json!({}))])).grade, Grade::Wrong);
        assert_eq!(judge_late(&case, &report("too-short", &[])).grade, Grade::Right);
    }

    #[test]
    fn coming_late_only_the_largest_row_counts() {
        for (first, second, grade) in [("sessions", "other", Grade::Right), ("other", "sessions", Grade::Silent)] {
            let rows = [first, second].map(|holder| json!({"owner": "gc-heap", "holder": [holder]}));
            let report = serde_json::from_value(json!({"findings": [], "contents": rows})).unwrap();
            assert_eq!(judge_late(&leak(), &report).grade, grade);
        }
    }
}
