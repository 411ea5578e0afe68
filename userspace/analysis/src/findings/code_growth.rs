//! `code-growth`: the runtime keeps loading or emitting code.

use memsampler_facts::units;
use memsampler_recording::schema::Owner;

use super::by_products::{self, first_own, mostly_from};
use super::evidence::Evidence;
use super::finding::{Finding, Kind, MIB, bytes_of};
use super::gc_heap::last_state;
use super::growth::Growth;
use super::series;
use crate::groups::{self, Group};
use crate::view::View;

const FEWEST_EMITTED_METHODS: i64 = 100;
/// A service that warms up compiles a few megabytes.
const SMALLEST: i64 = 16 * MIB;
/// A runtime may keep a copy of each unit of code in a memory file.
const OWNERS: [Owner; 2] = [Owner::RuntimeCode, Owner::SharedMemory];
const ADVICE: &str = "Load or compile each piece of code once, and reuse it.";

pub(super) fn find(evidence: &Evidence<'_>, earlier: &[Finding]) -> Vec<Finding> {
    let view = evidence.view;
    let finding = growing(evidence, earlier).or_else(|| piled_up(view));
    let with_tip = |finding: Finding| {
        let advice = view.tip(view.runtime().code, &finding.clues()).unwrap_or(ADVICE);
        Finding { advice: advice.to_owned(), ..finding }
    };
    Vec::from_iter(finding.map(with_tip))
}

fn growing(evidence: &Evidence<'_>, earlier: &[Finding]) -> Option<Finding> {
    let view = evidence.view;
    let emitted = emitted_methods(view);
    let (trend, what) = emitted.clone().or_else(|| loaded_units(view)).or_else(|| code_bytes(view))?;
    let culprit = loader(evidence);
    let claims = by_products::claims(evidence, earlier, trend, &OWNERS, culprit.as_ref());
    let growth = Growth { amount: bytes_of(&claims), ..trend };
    let from = mostly_from(view, culprit.as_ref());
    let summary = format!("{what}{from}. With what the runtime keeps for them, that is {}.", growth.describe());
    let evidence = Vec::from_iter(emitted.map(|(emitted, _)| ("emitted_methods", emitted.amount as f64)));
    Some(Finding { culprit, evidence, claims, ..Finding::growing(Kind::CodeGrowth, view, growth, summary, ADVICE) })
}

/// The user's code that first touched most of the new code, or else that made the runtime allocate the most.
fn loader(evidence: &Evidence<'_>) -> Option<Group> {
    let view = evidence.view;
    let pages = groups::by_culprit(view.tables, OWNERS.into_iter().flat_map(|owner| view.pages_of(owner)));
    let blocks = evidence.suspects.iter().map(|suspect| &suspect.group).filter(|group| evidence.is_runtime_work(group));
    first_own(view, pages).or_else(|| first_own(view, blocks.cloned().collect()))
}

fn emitted_methods(view: &View<'_>) -> Option<(Growth, String)> {
    let methods = series::of_ledgers(view, |ledger| Some(ledger.emitted_methods.into()));
    let growth = Growth::lasting(&methods).filter(|growth| growth.amount >= FEWEST_EMITTED_METHODS)?;
    Some((growth, format!("{} were emitted and not unloaded", units::plural(growth.amount, "method"))))
}

fn loaded_units(view: &View<'_>) -> Option<(Growth, String)> {
    let kind = view.runtime().code_units?;
    let counts = series::of_gc_heaps(view, |heap| heap.code_units);
    let growth = Growth::lasting(&counts).filter(|growth| growth.amount >= kind.fewest_new)?;
    Some((growth, format!("{} {} were loaded and not unloaded", units::count(growth.amount), kind.plural)))
}

fn code_bytes(view: &View<'_>) -> Option<(Growth, String)> {
    let (bytes, what) = match view.runtime().unbounded_code {
        Some(part) => (series::of_ledgers(view, |ledger| Some(ledger.part(part.name)?.needed())), part.summary),
        None => (series::footprint(view, Owner::RuntimeCode), "Code and types keep being loaded"),
    };
    let growth = Growth::lasting(&bytes).filter(|growth| growth.amount >= view.warm_up_bytes(SMALLEST))?;
    Some((growth, what.to_owned()))
}

/// Far more units of code than a program is made of, whenever they were loaded.
fn piled_up(view: &View<'_>) -> Option<Finding> {
    let kind = view.runtime().code_units?;
    let count = last_state(view)?.code_units.filter(|&count| count >= kind.too_many)?;
    let bytes = by_products::size_of(view, &OWNERS);
    let summary = format!(
        "{} {} are loaded, far more than a program is made of. Their code and types take {}.",
        units::count(count),
        kind.plural,
        units::size(bytes)
    );
    let claims = OWNERS.map(|owner| (owner, by_products::size_of(view, &[owner]))).into();
    let evidence = vec![("code_units", count as f64)];
    Some(Finding { evidence, claims, ..Finding::new(Kind::CodeGrowth, view, bytes, summary, ADVICE) })
}

#[cfg(test)]
mod tests {
    use memsampler_facts::ledger::Part;

    use super::*;
    use crate::synthetic::*;

    #[test]
    fn emitted_methods_are_charged_to_the_code_that_emits_them() {
        let stack = ["System.Xml.Serialization.XmlSerializer..ctor()", "Shop.Feed.Parse()"];
        let found = Synthetic::new(".NET 8.0.15")
            .census(|ledger, second| {
                ledger.emitted_methods = 10 * second as u32;
                hold(ledger, Owner::RuntimeCode, second * MIB / 8);
            })
            .pages(Owner::RuntimeCode, &stack, MIB / 8)
            .expect(Kind::CodeGrowth, 10 * MIB, Some("Shop.Feed.Parse()"));
        assert!(found.advice.starts_with("An XmlSerializer"));
    }

    #[test]
    fn a_reloaded_assembly_is_one_finding_with_all_that_it_costs() {
        let load = ["libcoreclr.so!Load", "System.Reflection.Assembly.Load()", "Shop.Rules.Load()"];
        let recording = Synthetic::new(".NET 8.0.15")
            .gc_heap(|heap, second| heap.code_units = Some(20 * second as u64))
            .grows(Owner::RuntimeCode, MIB)
            .grows(Owner::SharedMemory, MIB)
            .pages(Owner::SharedMemory, &load, MIB)
            .leaks(&load, MIB);
        let found = recording.expect(Kind::CodeGrowth, 240 * MIB, Some("Shop.Rules.Load()"));
        assert!(found.advice.starts_with("Each load from bytes"));
        recording.one_look().expect(Kind::CodeGrowth, 160 * MIB, None);
    }

    #[test]
    fn a_warm_up_is_healthy() {
        let warm_up = Synthetic::new(".NET 8.0.15").grows(Owner::RuntimeCode, MIB / 8);
        assert_eq!(warm_up.kinds(), []);
    }

    #[test]
    fn only_the_unbounded_part_counts_where_a_runtime_has_one() {
        let with_part = |name: &str| {
            Synthetic::new("OpenJDK 21").grows(Owner::RuntimeCode, MIB).census(|ledger, _| {
                ledger.parts = vec![Part { name: name.into(), holding: Some(ledger.holding(Owner::RuntimeCode)) }];
            })
        };
        with_part(Part::METASPACE).expect(Kind::CodeGrowth, 80 * MIB, None);
        assert_eq!(with_part(Part::CODE_CACHE).kinds(), []);
    }
}
