//! The named parts of an owner. For example, a JVM's `runtime-code` is its code cache and its metaspace.

use memsampler_facts::ledger::Part;
use memsampler_facts::{Area, Survey};
use memsampler_runtimes::regions::Region;

use crate::holdings::{self, Tally};

/// Sums a region that has a name and holds anything, and gives its areas that name.
pub(crate) fn of_region(region: &Region, areas: &mut [Area], tallies: &[Tally]) -> Option<Part> {
    let name = region.part?;
    let mut survey = Survey { started: 0, areas: Vec::new(), resident: Vec::new() };
    let mut own_tallies = Vec::new();
    for (area, tally) in areas.iter_mut().zip(tallies) {
        if area.owner == region.owner && region.ranges.iter().any(|span| span.contains(&area.span.start)) {
            area.name = format!("[{name}]");
            survey.areas.push(area.clone());
            own_tallies.push(*tally);
        }
    }
    let holding = holdings::sum(&survey, &own_tallies, &[], None, |_| Vec::new()).pop()?;
    Some(Part { name: name.to_owned(), holding: Some(holding) })
}
