//! Short descriptions of the process and its settings, which several outputs share.

use memsampler_facts::ledger::OwnCgroup;
use memsampler_facts::units::{self, size};
use memsampler_recording::schema::{CgroupState, Label, Ledger, MallocState};

use crate::cgroup::{CgroupOwner, undroppable};
use crate::descriptors;
use crate::escape::printable;
use crate::view::View;

/// The process and the period.
pub fn subject(view: &View<'_>) -> String {
    format!("{} {}", view.record.process.comm, circumstances(view))
}

/// The pid, the runtime and the period.
pub fn circumstances(view: &View<'_>) -> String {
    if view.is_pprof() {
        return if view.to == 0 { "(pprof)".to_owned() } else { format!("(pprof) over {}", units::time(view.to)) };
    }
    let process = &view.record.process;
    let runtime = if process.runtime.is_empty() { String::new() } else { format!(", {}", process.runtime) };
    format!("(pid {}{runtime}) {}", process.pid, period(view))
}

/// The time that is shown, and how it ended.
pub(crate) fn period(view: &View<'_>) -> String {
    let period = match (view.query.from, view.query.to) {
        _ if view.is_heap_snapshot() => "heap snapshot".to_owned(),
        _ if view.is_from_core() => "from a core file".to_owned(),
        _ if view.recording.header.is_snapshot => "now".to_owned(),
        (None, None) => format!("recorded for {}", units::time(view.to)),
        _ => format!("from {} to {}", units::time(view.from), units::time(view.to)),
    };
    let ending = match view.has_exited() {
        true if view.was_oom_killed() => " until the OOM killer killed it",
        true => " until it exited",
        false => "",
    };
    period + ending
}

/// Says where the heaps of the allocators that cannot be read are counted.
pub fn other_allocators(ledger: &Ledger) -> Option<String> {
    let names = printable(&ledger.other_allocators.join(" and ")).to_string();
    (!names.is_empty()).then(|| format!("the heap of {names}, used or free, is within other-mmap and unknown"))
}

/// The cgroup's usage and limit, its working set, and what the usage consists of.
pub fn cgroup(ledger: &Ledger) -> Option<String> {
    let group = ledger.cgroup.as_ref()?;
    let limit = match group.limit {
        Some(limit) => format!(" of {} ({})", size(limit), percent(group.usage, limit)),
        None => ", no limit".to_owned(),
    };
    let owners = CgroupOwner::ALL.into_iter().filter(|&owner| owner != CgroupOwner::Other);
    let parts = owners.map(|owner| (owner.name(), owner.usage(group) as u64)).chain([("swap", group.swap)]);
    let parts: Vec<String> =
        parts.filter(|(_, bytes)| *bytes > 0).map(|(name, bytes)| format!("{name} {}", size(bytes))).collect();
    let usage = size(group.usage);
    let working_set = size(group.working_set());
    Some(format!(
        "{usage}{limit}{}, working set {working_set}: {}{}",
        sharers(group),
        parts.join(", "),
        own_group(group)
    ))
}

/// The cgroup's path, and who is in it.
pub fn cgroup_place(group: &CgroupState) -> String {
    let swap = if group.swap > 0 { format!(", with {} more in swap", size(group.swap)) } else { String::new() };
    format!("{}{}{swap}{}", group.path, sharers(group), own_group(group))
}

/// The cgroup's limit, and how much of it is taken as Kubernetes and as the OOM killer see it.
pub fn cgroup_limit(ledger: &Ledger) -> Option<String> {
    let group = ledger.cgroup.as_ref()?;
    let limit = group.limit?;
    Some(format!(
        "{}: the working set is {} of it, and what the kernel cannot drop {}",
        size(limit),
        percent(group.working_set(), limit),
        percent(undroppable(ledger)?, limit)
    ))
}

fn percent(part: u64, whole: u64) -> String {
    format!("{:.0}%", 100.0 * part as f64 / whole.max(1) as f64)
}

fn sharers(group: &CgroupState) -> String {
    if group.processes > 1 { format!(", for {} processes", units::count(group.processes)) } else { String::new() }
}

fn own_group(group: &CgroupState) -> String {
    let describe = |own: &OwnCgroup| {
        let working_set = size(own.working_set);
        format!("; the process's own cgroup beneath it has {}, working set {working_set}", size(own.usage))
    };
    group.own.as_ref().map(describe).unwrap_or_default()
}

/// The settings of the runtime and of malloc.
pub fn settings(view: &View<'_>) -> Option<String> {
    let malloc = view.ledgers().last()?.malloc.and_then(malloc_settings);
    let described: Vec<String> = view.record.process.settings.iter().filter_map(setting).chain(malloc).collect();
    Some(described.join(", ")).filter(|text| !text.is_empty())
}

fn setting(setting: &Label) -> Option<String> {
    let key = setting.key.as_str();
    let value = setting.text.as_str();
    let styles = || descriptors::runtimes().map(|(_, advice)| advice.settings);
    if key == "--alloc-fn" || styles().any(|style| style.defaults.contains(&(key, value))) {
        None
    } else if styles().any(|style| style.sizes.contains(&key)) {
        Some(format!("{key} {}", size(value.parse::<u64>().ok()?)))
    } else if key.contains(' ') || styles().any(|style| style.phrases.contains(&key)) {
        Some(format!("{key} {value}"))
    } else {
        Some(format!("{key}={value}"))
    }
}

fn malloc_settings(malloc: MallocState) -> Option<String> {
    let mut text = units::plural(malloc.arenas, "malloc arena");
    let settings = malloc.settings.unwrap_or_default();
    if settings.arena_max > 0 {
        text += &format!(" (at most {})", units::count(settings.arena_max));
    }
    if settings.has_fixed_thresholds {
        let trim = size(settings.trim_threshold);
        let mmap = size(settings.mmap_threshold);
        text += &format!(", trim threshold {trim}, mmap threshold {mmap}");
    }
    (malloc.arenas > 0).then_some(text)
}
