//! `code-growth`: the runtime keeps loading or emitting code.

use memsampler_facts::units;
use memsampler_recording::schema::Owner;

use super::finding::{Finding, Kind, MIB};
use super::growth::{self, Growth};
use super::runtime_growth::{cost, first_own, mostly_from};
use crate::groups;
use crate::view::View;

const FEWEST_EMITTED_METHODS: i64 = 100;
/// A service that warms up compiles a few megabytes.
const SMALLEST: i64 = 16 * MIB;

pub(super) fn find(view: &View<'_>) -> Option<Finding> {
    let emitted = emitted_methods(view);
    let growth = cost(view, emitted.or_else(|| code_bytes(view))?, Owner::RuntimeCode);
    let culprit = first_own(view, groups::by_culprit(view.tables, view.pages_of(Owner::RuntimeCode)));
    let what = match (emitted, view.runtime().unbounded_code) {
        (Some(emitted), _) => format!("{} were emitted and not unloaded", units::plural(emitted.amount, "method")),
        (None, Some(part)) => part.summary.to_owned(),
        (None, None) => "Code and types keep being loaded".to_owned(),
    };
    let from = mostly_from(view, culprit.as_ref());
    let summary = format!("{what}{from}. With what the runtime keeps for them, that is {}.", growth.describe());
    let stacks: Vec<u32> = culprit.iter().flat_map(|group| &group.rows).map(|row| row.stack).collect();
    let advice = view.tip(|advice| advice.code, &stacks).unwrap_or_default();
    let evidence = Vec::from_iter(emitted.map(|emitted| ("emitted_methods", emitted.amount as f64)));
    Some(Finding { culprit, evidence, ..Finding::growing(Kind::CodeGrowth, view, growth, summary, advice) })
}

fn emitted_methods(view: &View<'_>) -> Option<Growth> {
    let methods = growth::series(view, |ledger| Some(ledger.emitted_methods.into()));
    Growth::steady(&methods).filter(|growth| growth.amount >= FEWEST_EMITTED_METHODS)
}

fn code_bytes(view: &View<'_>) -> Option<Growth> {
    let bytes = match view.runtime().unbounded_code {
        Some(part) => growth::series(view, |ledger| Some(ledger.part(part.name)?.needed())),
        None => growth::footprint(view, Owner::RuntimeCode),
    };
    Growth::steady(&bytes).filter(|growth| growth.amount >= view.warm_up_bytes(SMALLEST))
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
