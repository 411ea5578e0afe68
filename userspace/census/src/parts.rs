//! The named parts of an owner. For example, a JVM's `runtime-code` is its code cache and its metaspace.

use memsampler_facts::ledger::Part;
use memsampler_facts::{Area, MemoryScan};
use memsampler_runtimes::regions::Region;

use crate::holdings::{self, PageCounts};

/// Sums the areas of a named region into a part, and renames those areas after it. Returns `None` if the region has no
/// name or is empty.
pub(crate) fn of_region(region: &Region, areas: &mut [Area], page_counts: &[PageCounts]) -> Option<Part> {
    let name = region.part?;
    let mut scan = MemoryScan { started: 0, areas: Vec::new(), resident: Vec::new() };
    let mut own_counts = Vec::new();
    for (area, counts) in areas.iter_mut().zip(page_counts) {
        if area.owner == region.owner && region.ranges.iter().any(|range| range.contains(&area.range.start)) {
            area.name = format!("[{name}]");
            scan.areas.push(area.clone());
            own_counts.push(*counts);
        }
    }
    let holding = holdings::sum(&scan, &own_counts, &[], None, |_| Vec::new()).pop()?;
    Some(Part { name: name.to_owned(), holding: Some(holding) })
}
