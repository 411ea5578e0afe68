//! What the rules for held memory share, whether that is a runtime's objects or native blocks.

use memsampler_facts::units;
use memsampler_recording::schema::Root;

use super::evidence::Evidence;
use super::fillers;
use super::finding::{Finding, Kind, MIB, Subject, has_any, outlook};
use super::growth::Growth;
use super::piles::Pile;
use crate::descriptors;

pub(super) const ADVICE: &str = "Remove each entry from the holder when it is done with, or give the holder a bound.";

/// Whether the user's own code is on the way to the pile.
pub(super) fn is_users(pile: &Pile<'_>) -> bool {
    let is_own_variable = pile.key.0 == Root::Global && descriptors::is_own_name(pile.key.1);
    is_own_variable
        || pile.subject().is_some_and(|subject| subject.holder.iter().any(|step| descriptors::is_own_type(step)))
}

/// The least growth of a pile that is a leak. A runtime and its framework fill some caches as they warm up.
pub(super) fn smallest_leak(evidence: &Evidence<'_>, pile: &Pile<'_>) -> i64 {
    match pile.key.0 {
        _ if is_users(pile) => MIB,
        Root::Runtime | Root::Unknown => evidence.smallest_anonymous_leak(),
        _ => 4 * MIB,
    }
}

/// Whether one of `found` is about this pile, or is the reason why it grows.
pub(super) fn is_explained(pile: &Pile<'_>, found: &[Finding]) -> bool {
    let is_about = |finding: &Finding| {
        let subject = finding.subject.as_ref();
        subject.is_some_and(|subject| pile.rows.iter().any(|(row, _)| Subject::of(row) == *subject))
    };
    let is_symptom = match pile.key.0 {
        Root::Thread => has_any(found, &[Kind::ThreadGrowth]),
        _ => has_any(found, &[Kind::ThreadGrowth, Kind::CodeGrowth]) && !is_users(pile),
    };
    is_symptom || found.iter().any(|finding| is_about(finding) || has_one_for_each_thread(pile, finding))
}

/// Whether the pile's main row has as many blocks as `finding` has threads, like a runtime's list of them.
fn has_one_for_each_thread(pile: &Pile<'_>, finding: &Finding) -> bool {
    let threads = finding.evidence.iter().find(|(name, _)| *name == "threads").map(|&(_, count)| count);
    let blocks = pile.rows.first().map(|(row, _)| row.blocks as f64);
    threads.zip(blocks).is_some_and(|(threads, blocks)| (blocks - threads).abs() <= threads / 20.0)
}

/// The growth of a pile from look to look, if it goes on and is new memory.
pub(super) fn growth(evidence: &Evidence<'_>, pile: &Pile<'_>) -> Option<Growth> {
    let growth = Growth::of_looks(&pile.sizes)?;
    let new = evidence.piles.new_bytes(pile);
    (new >= growth.amount / 2).then(|| growth.at_most(new))
}

/// The pile's bytes at the end of `growth`, which may have gone on after the last look.
pub(super) fn bytes_at_end(pile: &Pile<'_>, growth: Growth) -> i64 {
    let looked_at = pile.sizes.last().map_or(growth.end(), |point| point.0);
    pile.bytes().saturating_add(growth.over(looked_at, growth.end()).amount)
}

/// Reports a pile that grows.
pub(super) fn report(evidence: &Evidence<'_>, kind: Kind, pile: &Pile<'_>, growth: Growth) -> Finding {
    let view = evidence.view;
    let subject = pile.subject();
    // A few samples among many other blocks say nothing.
    let culprits = pile.culprits(view);
    let sampled: i64 = culprits.iter().map(|group| group.sum.value).fold(0, i64::saturating_add);
    let is_main =
        |bytes: i64| bytes >= sampled / 3 && bytes as f64 >= growth.amount as f64 * view.coverage.share() / 5.0;
    let culprit = culprits.into_iter().next().filter(|group| is_main(group.sum.value));
    let culprit = culprit.or_else(|| pile.caught_culprit(view).filter(|_| !pile.is_managed()));
    let adder = fillers::adder(view, pile, growth.amount);
    // Among objects, the sampled blocks are only the large ones, and the line to change is the one that keeps them.
    let culprit = if pile.is_managed() { adder.or(culprit) } else { culprit.or(adder) };
    let culprit = culprit.or_else(|| fillers::builder(view, subject.as_ref()?));
    let mut finding = Finding {
        culprit,
        subject,
        claims: pile.claims(growth.amount),
        evidence: vec![("held_bytes", pile.bytes() as f64), ("looks", pile.sizes.len() as f64)],
        ..Finding::growing(kind, view, growth, String::new(), ADVICE)
    };
    let what = match &finding.subject {
        Some(subject) if subject.is_held() && subject.root != Root::Unknown => {
            format!("{} holds more and more of {}", subject.root_name(), subject.type_name)
        }
        Some(subject) => format!("There is more and more of {}", subject.type_name),
        None => "More and more is held".to_owned(),
    };
    let from = finding.blamed(view.tables).map(|name| format!(", from {name}")).unwrap_or_default();
    let total = units::size(bytes_at_end(pile, growth));
    finding.summary = format!("{what}{from}: {}, to {total}.{}", growth.describe(), outlook(view, growth, true));
    finding.with_tip(view, view.runtime().held)
}
