//! Growth in mappings that do not come from glibc's malloc.

use memsampler_recording::schema::{Metric, Owner};

use super::{SMALLEST_ANONYMOUS_LEAK, outlook};
use crate::culprit::{self, Blame, Group};
use crate::findings::advice::{self, Runtime};
use crate::findings::growth::{self, Growth};
use crate::findings::{Finding, Kind, allocator};
use crate::view::{Row, View};

/// In mappings that the program makes itself the first touch does tell the owner, unless they may be an allocator's.
pub(super) fn mapped(view: &View<'_>, owner: Owner, may_be_malloc: bool) -> Option<Finding> {
    let growth = Growth::steady(&growth::footprint(view, owner))?;
    let (shown, hidden): (Vec<Row>, Vec<Row>) = view.pages_of(owner).into_iter().partition(|row| view.selects(row));
    let hidden = match may_be_malloc {
        true => view.left_out(Metric::MallocLive),
        false => hidden.iter().map(|row| row.sum).collect(),
    };
    let growth = Growth { amount: growth.amount.saturating_sub(hidden.value), ..growth };
    (growth.amount >= advice::warm_up(view, SMALLEST_ANONYMOUS_LEAK)).then_some(())?;
    // Stacks keep their lazily freed pages, so the largest is to blame only if those cannot be most of what it has.
    let lazy_free = view.ledgers().last()?.holding(owner).lazy_free;
    let is_to_blame = |group: &Group| !may_be_malloc && lazy_free <= group.sum.value.max(0) as u64 / 2;
    let group = culprit::group(view.tables, shown).into_iter().next().filter(is_to_blame);
    let by =
        group.as_ref().map(|group| format!(", first touched by {}", Blame::of(view.tables, group.stack()).culprit()));
    let summary = format!(
        "{} grew by {}, steadily{}.{}",
        owner.name(),
        growth.describe(),
        by.unwrap_or_default(),
        outlook(view, growth)
    );
    let advice = "This memory does not come from malloc. Unmap it, or dispose the MemoryMappedFile and its views; `--metric reserved` shows who mapped it.";
    let advice = match Runtime::of(view) {
        Runtime::Other => advice,
        _ if group.as_ref().is_some_and(|group| advice::is_jvm_at_work(view, group.stack())) => advice::JVM_AT_WORK,
        _ if owner == Owner::SharedMemory => {
            "Unmap these segments, and close them. `--metric reserved` shows who mapped them."
        }
        runtime => runtime.how_to_unmap().unwrap_or(advice),
    };
    let advice = if may_be_malloc && Runtime::of(view) != Runtime::Go {
        let name = allocator::others(view).unwrap_or_else(|| "a malloc other than glibc's".to_owned());
        if view.total(Metric::MallocTotal).value > 0 && !view.coverage.is_partial(view.length()) {
            format!(
                "The samples show no leak, so {name} may be keeping freed memory, or the program maps it itself. `--metric reserved` shows who mapped it."
            )
        } else {
            format!("This may be the heap of {name}. To see who calls it, {}", view.proof())
        }
    } else {
        advice.to_owned()
    };
    Some(Finding { culprit: group, ..Finding::growing(Kind::NativeLeak, view, growth, summary, advice) })
}
