//! Makes one finding of those that have one cause.

use memsampler_facts::units;
use memsampler_recording::schema::Root;

use super::finding::{Finding, Kind};
use crate::view::View;

/// Further native leaks are summed up in the last of these.
const MAX_LEAKS: usize = 3;

/// Each finding takes in the smaller ones that have its cause.
pub(super) fn merged(view: &View<'_>, mut found: Vec<Finding>) -> Vec<Finding> {
    // A runtime's code and threads are the cause of what is allocated for them, whichever is larger.
    found
        .sort_by_key(|finding| (!matches!(finding.kind, Kind::CodeGrowth | Kind::ThreadGrowth), -finding.bytes.max(0)));
    let mut groups: Vec<(Finding, Vec<Finding>)> = Vec::new();
    for finding in found {
        match groups.iter_mut().find(|(main, _)| has_same_cause(view, main, &finding)) {
            Some((_, parts)) => parts.push(finding),
            None => groups.push((finding, Vec::new())),
        }
    }
    shortened(groups.into_iter().map(|(main, parts)| joined(view, main, parts)).collect())
}

fn has_same_cause(view: &View<'_>, one: &Finding, other: &Finding) -> bool {
    let grows = |finding: &Finding| finding.rate.is_some() && finding.kind.is_leak();
    // Mappings are one more symptom of the code that leaks or loads.
    let is_symptom = grows(one) && other.kind == Kind::MapCount;
    let is_pair =
        is_symptom || (grows(one) && grows(other)) || (one.kind == other.kind && one.kind == Kind::FinalizerBacklog);
    let are_alike = match (&one.subject, &other.subject) {
        (Some(one), Some(other)) if one.root == Root::Global && other.root == Root::Global => {
            if one.holder.first() == other.holder.first() {
                return is_pair;
            }
            false
        }
        (Some(one), Some(other)) => one.root == other.root,
        _ => true,
    };
    let Some((name, other_name)) = one.blamed(view.tables).zip(other.blamed(view.tables)) else { return false };
    // A function that leaks an object also leaks what the functions that it calls have allocated for it.
    let is_called_by = |finding: &Finding, caller| {
        finding.culprit.as_ref().is_some_and(|group| group.attribution(view.tables).is_called_by(caller))
    };
    is_pair && (name == other_name || (are_alike && (is_called_by(one, other_name) || is_called_by(other, name))))
}

fn joined(view: &View<'_>, mut main: Finding, parts: Vec<Finding>) -> Finding {
    let own_name = main.blamed(view.tables);
    let mut names: Vec<&str> = parts.iter().filter_map(|part| part.blamed(view.tables)).collect();
    names.retain(|name| Some(*name) != own_name);
    names.dedup();
    let (symptoms, parts): (Vec<_>, Vec<_>) = parts.into_iter().partition(|part| part.kind == Kind::MapCount);
    for symptom in symptoms {
        main.summary += &format!(" {}", symptom.summary);
        main.evidence.extend(symptom.evidence);
    }
    if parts.is_empty() {
        return main;
    }
    for part in parts {
        main.bytes = main.bytes.saturating_add(part.bytes);
        main.rate = main.rate.map(|rate| rate + part.rate.unwrap_or(0.0));
        main.claims.extend(part.claims);
        main.subject = main.subject.or(part.subject);
    }
    let others = if names.is_empty() {
        "its other allocations".to_owned()
    } else {
        format!("what comes from {}", names[..names.len().min(3)].join(", "))
    };
    main.summary += &format!(" With {others}, that is {}.", units::size(main.bytes));
    main
}

fn shortened(found: Vec<Finding>) -> Vec<Finding> {
    let (mut leaks, mut others): (Vec<_>, Vec<_>) =
        found.into_iter().partition(|finding| finding.kind == Kind::NativeLeak);
    let rest = leaks.split_off(leaks.len().min(MAX_LEAKS));
    if let Some(last) = leaks.last_mut().filter(|_| !rest.is_empty()) {
        let bytes = rest.iter().map(|finding| finding.bytes).fold(0, i64::saturating_add);
        last.summary += &format!(
            " And {} more like it, of {} in all; `--metric malloc-live -o FILE.html` shows them.",
            rest.len(),
            units::size(bytes)
        );
        last.evidence.push(("more_findings", rest.len() as f64));
    }
    others.append(&mut leaks);
    others
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::findings::finding::MIB;
    use crate::synthetic::*;

    #[test]
    fn what_one_variable_holds_is_one_finding() {
        let recording = Synthetic::new("")
            .leaks(&["shop!copy_value"], 2 * MIB)
            .leaks(&["shop!copy_key"], MIB)
            .held(&["table", "Value"], Some(&["shop!copy_value"]), |second| 2 * second * MIB)
            .held(&["table", "Key"], Some(&["shop!copy_key"]), |second| second * MIB);
        assert!(recording.expect(Kind::NativeLeak, 240 * MIB, Some("copy_value")).summary.contains("copy_key"));
    }

    #[test]
    fn an_object_and_its_parts_are_one_finding() {
        let recording = Synthetic::new("").leaks(&["shop!open"], 2 * MIB).leaks(&["shop!name", "shop!open"], MIB);
        recording.expect(Kind::NativeLeak, 240 * MIB, Some("open"));
    }

    #[test]
    fn the_third_leak_counts_the_rest() {
        let sites = ["shop!a", "shop!b", "shop!c", "shop!d"];
        let found = sites.iter().fold(Synthetic::new(""), |recording, site| recording.leaks(&[site], MIB)).findings();
        assert_eq!(found.len(), MAX_LEAKS);
        assert!(found[2].summary.contains("And 1 more like it, of 80.0 MiB in all"));
    }
}
