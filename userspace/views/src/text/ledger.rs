//! Where the memory is.

use memsampler_recording::schema::{Holding, Ledger, MallocState, Owner};

use super::page::Page;
use crate::context::{self, GENERATIONS};
use crate::escape::printable;
use crate::findings::malloc_tuning;
use crate::units::{self, change, size};
use crate::view::View;

/// Owners that are and were smaller are left out.
const NEGLIGIBLE: u64 = 256 << 10;
const MAX_PARTS: usize = 4;

pub(super) fn ledger(page: &mut Page, view: &View<'_>) {
    let (Some(first), Some(last)) = (view.ledgers().first(), view.ledgers().last()) else {
        return generations(page, view);
    };
    let total = context::total(last);
    let has_change = view.ledgers().len() > 1;
    let titles = ["resident", "change", "committed", "reserved", "swap", "huge pages", "lazy free", "hugetlb"];
    let shown = [true, has_change, true, true, total.swap > 0, total.huge > 0, total.lazy_free > 0, total.hugetlb > 0];
    let row = |name: &str, cells: [String; 8]| {
        let cells = cells.iter().zip(shown).filter(|(_, is_shown)| *is_shown).map(|(cell, _)| format!("{cell:>11}"));
        format!("{name:<16}{}", cells.collect::<String>())
    };
    let cells = |now: Holding, before: u64| {
        [
            size(now.resident),
            change((now.resident as i64).saturating_sub(before as i64)),
            size(now.committed),
            size(now.reserved),
            size(now.swap),
            size(now.huge),
            size(now.lazy_free),
            size(now.hugetlb),
        ]
    };

    page.line("");
    page.line(&page.style.bold(&row("where it is", titles.map(str::to_owned))));
    let mut holdings = Owner::ALL.map(|owner| (last.holding(owner), first.holding(owner).resident));
    holdings.sort_by_key(|(now, _)| std::cmp::Reverse(now.footprint()));
    let matters = |(now, before): &(Holding, u64)| {
        let explains_a_total = now.committed > total.committed / 20 || now.reserved > total.reserved / 20;
        now.footprint().max(*before) >= NEGLIGIBLE.min(last.rss / 100).max(1) || explains_a_total
    };
    for (now, before) in holdings.into_iter().filter(matters) {
        page.line(&row(&format!("  {}", now.owner().name()), cells(now, before)));
        for (name, part) in last.parts_of(now.owner()).take(MAX_PARTS) {
            page.line(&row(
                &format!("    {:.12}", printable(name)),
                cells(part, first.part(name).map_or(0, |part| part.resident)),
            ));
        }
    }
    page.line(&page.style.bold(&row("  RSS", cells(total, first.rss))));

    if total.lazy_free > 0 {
        page.paragraph(
            "  lazy free ",
            &format!("{} of RSS, which the kernel may take at any time", size(total.lazy_free)),
        );
    }
    if last.hugetlb > 0 {
        page.paragraph("  hugetlb   ", &format!("{}, which RSS leaves out", size(last.hugetlb)));
    }
    for (lead, text) in [
        ("  malloc    ", other_allocators(last)),
        ("  cgroup    ", cgroup(last)),
        ("  GC        ", collections(view)),
        ("  settings  ", settings(view)),
    ] {
        text.into_iter().for_each(|text| page.paragraph(lead, &text));
    }
}

/// What collections alone say, for a recording without a ledger.
fn generations(page: &mut Page, view: &View<'_>) {
    if let Some((first, last)) = view.collections().next().zip(view.collections().last()) {
        let row = |name: &str, [size, change, gaps]: [String; 3]| format!("{name:<18}{size:>11}{change:>11}{gaps:>11}");
        let cells = |now: u64, before: u64, gaps: u64| {
            [size(now), change((now as i64).saturating_sub(before as i64)), size(gaps)]
        };
        page.line("");
        page.line(&page.style.bold(&row("after the last GC", ["size", "change", "gaps"].map(str::to_owned))));
        for (index, (name, &now)) in GENERATIONS.iter().zip(&last.sizes).enumerate() {
            let at = |sizes: &[u64]| sizes.get(index).copied().unwrap_or(0);
            page.line(&row(&format!("  {name}"), cells(now, at(&first.sizes), at(&last.fragmentation))));
        }
        page.line(&page.style.bold(&row("  GC heap", cells(last.size(), first.size(), last.gaps()))));
    }
    collections(view).into_iter().for_each(|text| page.paragraph("  GC        ", &text));
}

pub(crate) fn other_allocators(ledger: &Ledger) -> Option<String> {
    let names = printable(&ledger.other_allocators.join(" and ")).to_string();
    (!names.is_empty()).then(|| format!("the heap of {names}, used or free, is within other-mmap and unknown"))
}

pub(crate) fn cgroup(ledger: &Ledger) -> Option<String> {
    let group = ledger.cgroup.as_ref()?;
    let limit = match group.limit {
        Some(limit) => format!(" of {} ({:.0}%)", size(limit), 100.0 * group.usage as f64 / limit.max(1) as f64),
        None => ", no limit".to_owned(),
    };
    let parts = [
        ("anonymous", group.anonymous),
        ("page cache", group.page_cache),
        ("tmpfs", group.tmpfs),
        ("kernel", group.kernel),
        ("swap", group.swap),
    ];
    let parts: Vec<String> =
        parts.iter().filter(|(_, bytes)| *bytes > 0).map(|(name, bytes)| format!("{name} {}", size(*bytes))).collect();
    let others =
        if group.processes > 1 { format!(", for {} processes", units::count(group.processes)) } else { String::new() };
    Some(format!("{}{limit}{others}: {}", size(group.usage), parts.join(", ")))
}

fn collections(view: &View<'_>) -> Option<String> {
    (view.record.process.has_gc_events && !view.recording.header.is_snapshot).then_some(())?;
    let Some(last) = view.collections().last() else { return Some("none ran".to_owned()) };
    let counts = [0, 1, 2].map(|generation| view.collections().filter(|gc| gc.generation == generation).count());
    let longest = units::time(view.collections().map(|gc| gc.pause).max()?);
    let [heap, gaps] = [last.size(), last.gaps()].map(size);
    Some(format!(
        "{} gen0, {} gen1, {} gen2; longest pause {longest}; heap {heap} after the last, with {gaps} of gaps",
        counts[0], counts[1], counts[2]
    ))
}

pub(crate) fn settings(view: &View<'_>) -> Option<String> {
    let described =
        view.record.process.settings.iter().filter_map(|setting| match (setting.key.as_str(), setting.text.as_str()) {
            ("--alloc-fn", _) | ("retain VM", "off") | ("concurrent GC", "on") => None,
            (key @ ("heap hard limit" | "MaxHeapSize" | "MaxDirectMemorySize" | "MaxMetaspaceSize"), bytes) => {
                Some(format!("{key} {}", size(bytes.parse::<u64>().ok()?)))
            }
            (key, value) if key.contains(' ') || matches!(key, "DATAS" | "GC" | "DisableExplicitGC") => {
                Some(format!("{key} {value}"))
            }
            (key, value) => Some(format!("{key}={value}")),
        });
    let malloc = view.ledgers().last()?.malloc.map(|malloc| malloc_settings(view, malloc));
    Some(described.chain(malloc).collect::<Vec<_>>().join(", ")).filter(|text| !text.is_empty())
}

fn malloc_settings(view: &View<'_>, malloc: MallocState) -> String {
    let limit = match malloc.settings.map(|settings| settings.arena_max) {
        _ if !malloc_tuning::limits_arenas(view, malloc) => " (MALLOC_ARENA_MAX unset)".to_owned(),
        Some(limit) => format!(" (at most {})", units::count(limit)),
        None => String::new(),
    };
    let fixed = malloc.settings.filter(|settings| settings.has_fixed_thresholds);
    let thresholds = fixed.map(|settings| {
        format!(", trim threshold {}, mmap threshold {}", size(settings.trim_threshold), size(settings.mmap_threshold))
    });
    format!("{}{limit}{}", units::plural(malloc.arenas, "malloc arena"), thresholds.unwrap_or_default())
}
