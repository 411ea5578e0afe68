//! The named parts of an owner: a JVM's `runtime-code` is its code cache and its metaspace.

use memsampler_facts::ledger::{Holding, Owner, Part};
use memsampler_facts::{AddrRange, Area, Survey};
use memsampler_runtimes::jvm::hotspot::Regions;

use crate::holdings::{self, Tally};

/// Sums each part, and gives its areas its name.
pub(crate) fn of_jvm(jvm: &Regions, areas: &mut [Area], tallies: &[Tally]) -> Vec<Part> {
    let mut part = |name: &str, spans: &[AddrRange]| {
        let is_within =
            |area: &Area| area.owner == Owner::RuntimeCode && spans.iter().any(|span| span.contains(&area.span.start));
        let within = areas.iter_mut().zip(tallies).filter(|(area, _)| is_within(area)).map(|(area, tally)| {
            area.name = format!("[{name}]");
            (area.clone(), *tally)
        });
        let (areas, tallies): (Vec<_>, Vec<_>) = within.unzip();
        let survey = Survey { started: 0, areas, resident: Vec::new() };
        let holding: Holding = holdings::sum(&survey, &tallies, &[], None, |_| Vec::new()).pop()?;
        Some(Part { name: name.to_owned(), holding: Some(holding) })
    };
    [part(Part::CODE_CACHE, &jvm.code_cache), part(Part::METASPACE, &jvm.metaspace)].into_iter().flatten().collect()
}
