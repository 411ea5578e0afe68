//! What the cgroup is charged for.

use memsampler_analysis::View;
use memsampler_analysis::cgroup::{self, CgroupOwner};
use memsampler_analysis::findings::Forecast;
use memsampler_facts::units;
use serde_json::{Value, json};

pub(super) fn cgroup(view: &View<'_>) -> Option<Value> {
    let last = view.ledgers().last()?;
    let group = last.cgroup.as_ref()?;
    let mut groups = view.ledgers().iter().filter_map(|ledger| ledger.cgroup.as_ref());
    let first = groups.find(|first| first.path == group.path)?;
    let owners = CgroupOwner::ALL.map(|owner| {
        json!({
            "owner": owner.name(),
            "usage": owner.usage(group),
            "usage_change": owner.usage(group) - owner.usage(first),
            "working_set": owner.working_set(group),
        })
    });
    let own = group.own.as_ref().map(
        |own| json!({"path": own.path, "usage": own.usage, "working_set": own.working_set, "processes": own.processes}),
    );
    let forecast = Forecast::of(view);
    Some(json!({
        "version": group.version,
        "path": group.path,
        "usage": group.usage,
        "working_set": group.working_set(),
        "undroppable": cgroup::undroppable(last),
        "limit": group.limit,
        "bytes_per_second": forecast.map(|forecast| forecast.rate as i64),
        "seconds_to_limit": forecast.and_then(|forecast| forecast.time_left).map(units::seconds),
        "owners": owners,
        "anonymous": group.anonymous,
        "page_cache": group.page_cache,
        "inactive_file": group.inactive_file,
        "dirty": group.dirty,
        "tmpfs": group.tmpfs,
        "kernel": group.kernel,
        "sockets": group.sockets,
        "swap": group.swap,
        "processes": group.processes,
        "own": own,
    }))
}
