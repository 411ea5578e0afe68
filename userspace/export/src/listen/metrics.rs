//! The page `/metrics`. Users' dashboards and alerts depend on these names, so none may change.

use std::collections::BTreeMap;

use memsampler_analysis::brief::BriefFinding;
use memsampler_analysis::cgroup::{CgroupOwner, undroppable};
use memsampler_facts::units::seconds;
use memsampler_process::{own_cpu_time, page_size};
use memsampler_recording::schema::{Holding, Label, Ledger};
use memsampler_recording::{ProcessRecord, Recording};

use super::exposition::{Exposition, labels};
use super::state::{AgentCounters, PublishedProcess, ServerState};
use crate::labels::{Dialect, LabelNames, limit_value, value_of};
use crate::push::Counters;

/// `pid`, `comm` and `service` are on every series of a process, and the rest only on its `_info`.
const IDENTIFYING_LABELS: usize = 3;

/// A name, its help and how to get its value.
type Metric<T, V = u64> = (&'static str, &'static str, fn(&T) -> V);

const OF_HOLDINGS: [Metric<Holding>; 4] = [
    ("reserved_bytes", "Mapped address space, by owner.", |one| one.reserved),
    ("committed_bytes", "Accessible address space, by owner.", |one| one.committed),
    ("resident_bytes", "Memory in RAM, by owner.", |one| one.resident),
    ("swap_bytes", "Memory in swap, by owner.", |one| one.swap),
];

const OF_LEDGERS: [Metric<Ledger, Option<u64>>; 8] = [
    ("rss_bytes", "The kernel's count of resident memory.", |one| Some(one.rss)),
    ("peak_rss_bytes", "The highest RSS so far.", |one| Some(one.peak_rss)),
    ("threads", "Threads.", |one| Some(one.threads.into())),
    ("mappings", "Memory mappings.", |one| Some(one.mappings.into())),
    ("cgroup_usage_bytes", "What is charged to its cgroup.", |one| Some(one.cgroup.as_ref()?.usage)),
    ("cgroup_working_set_bytes", "That less its inactive files.", |one| Some(one.cgroup.as_ref()?.working_set())),
    ("cgroup_undroppable_bytes", "The part of its cgroup's usage that the kernel cannot drop.", undroppable),
    ("cgroup_limit_bytes", "The nearest cgroup limit.", |one| one.cgroup.as_ref()?.limit),
];

const OF_AGENT: [Metric<AgentCounters>; 12] = [
    ("processes", "Processes that are followed.", |one| one.processes),
    ("probed_processes", "Processes that have a turn at the malloc probes.", |one| one.probed),
    ("stuck_calls", "Calls to a process or a file system that have not returned.", |one| one.stuck_calls),
    ("findings_total", "Findings that were logged.", |one| one.findings),
    ("attaches_total", "Processes that were attached to.", |one| one.attached),
    ("attach_failures_total", "Processes that could not be attached to.", |one| one.attach_failures),
    ("refused_processes_total", "Processes that were turned away at the limit.", |one| one.refused),
    ("oom_kills_total", "Followed processes that the OOM killer took.", |one| one.oom_kills),
    ("windows_total", "Windows made.", |one| one.windows),
    ("recording_failures_total", "Writes of recordings that failed.", |one| one.recording_failures),
    ("reload_failures_total", "Reloads that left the old settings running.", |one| one.reload_failures),
    ("recordings_bytes", "The size of the recordings on disk.", |one| one.recordings_bytes),
];

const OF_DESTINATIONS: [Metric<Counters>; 7] = [
    ("failing", "1 if the last attempt failed or was refused.", |one| one.problem.is_some().into()),
    ("sent_requests_total", "Requests that were accepted.", |one| one.sent),
    ("sent_bytes_total", "The size of the requests that were accepted.", |one| one.sent_bytes),
    ("retries_total", "Attempts that failed and left their request in the spool.", |one| one.retries),
    ("spool_requests", "Requests that wait.", |one| one.waiting),
    ("spool_bytes", "The space that waiting requests take.", |one| one.spool_bytes),
    ("spool_errors_total", "Writes to the spool that failed.", |one| one.disk_errors),
];

struct Process<'a> {
    published: &'a PublishedProcess,
    window: &'a Recording,
    record: &'a ProcessRecord,
    id: String,
    info: String,
}

impl<'a> Process<'a> {
    fn new(published: &'a PublishedProcess) -> Option<Self> {
        let window = published.window.as_deref()?;
        let all = LabelNames::of(window, Dialect::Plain).infrastructure;
        let written = |some: &[Label]| labels(some.iter().map(|label| (label.key.as_str(), value_of(label))));
        Some(Self {
            published,
            window,
            record: published.record()?,
            id: written(all.get(..IDENTIFYING_LABELS)?),
            info: written(&all),
        })
    }

    fn holdings(&self, value: fn(&Holding) -> u64) -> impl Iterator<Item = (String, u64)> {
        let holdings = self.record.ledgers.last().into_iter().flat_map(|ledger| &ledger.holdings);
        holdings.map(move |holding| (format!("{},owner=\"{}\"", self.id, holding.owner().name()), value(holding)))
    }

    /// When the window ended, in nanoseconds since 1970.
    fn end(&self) -> u64 {
        self.window.header.wall_clock.saturating_add(self.window.duration)
    }

    /// Sums the findings by kind and confidence, since a process may have several that would share a series.
    fn findings(&self, value: fn(&BriefFinding) -> Option<i64>) -> BTreeMap<String, i64> {
        let mut sums = BTreeMap::new();
        for finding in self.published.findings() {
            if let Some(value) = value(finding) {
                *sums.entry(self.finding_id(finding)).or_default() += value;
            }
        }
        sums
    }

    fn finding_id(&self, finding: &BriefFinding) -> String {
        format!("{},kind=\"{}\",confidence=\"{}\"", self.id, finding.kind.name(), finding.confidence.name())
    }

    fn finding_infos(&self) -> BTreeMap<String, u8> {
        let info = |finding: &BriefFinding| {
            let names = [("culprit", &finding.culprit), ("holder", &finding.holder)];
            let names = labels(names.map(|(key, name)| (key, limit_value(name.as_deref().unwrap_or_default()))));
            (format!("{},{names}", self.finding_id(finding)), 1)
        };
        self.published.findings().iter().map(info).collect()
    }

    fn losses(&self) -> [(String, u64); 6] {
        let quality = &self.record.quality;
        let losses = [
            ("events", quality.lost_events),
            ("stacks", quality.lost_stacks),
            ("stack-roots", quality.truncated_stacks),
            ("runtime-events", quality.lost_runtime_events),
            ("untracked-blocks", quality.untracked_blocks),
            ("table-entries", quality.overflowed),
        ];
        losses.map(|(what, count)| (format!("{},what=\"{what}\"", self.id), count))
    }
}

fn of_processes(page: &mut Exposition, all: &[Process<'_>]) {
    page.family("memsampler_process_info", "A followed process's labels.", all.iter().map(|one| (&one.info, 1)));
    let ends = all.iter().map(|one| (&one.id, seconds(one.end())));
    page.family("memsampler_process_window_end_seconds", "When its last window ended, in Unix time.", ends);
    for (name, help, value) in OF_HOLDINGS {
        page.family(&format!("memsampler_{name}"), help, all.iter().flat_map(|one| one.holdings(value)));
    }
    for (name, help, value) in OF_LEDGERS {
        let series = all.iter().filter_map(|one| Some((&one.id, value(one.record.ledgers.last()?)?)));
        page.family(&format!("memsampler_process_{name}"), help, series);
    }
    let samples = all.iter().map(|one| (&one.id, one.record.quality.samples));
    page.family("memsampler_process_samples_total", "Stacks taken.", samples);
    let costs = all.iter().map(|one| (&one.id, seconds(one.record.quality.probe_cost)));
    page.family("memsampler_process_probe_seconds_total", "The time that allocator probes cost it.", costs);
    page.family("memsampler_process_lost_total", "What could not be recorded.", all.iter().flat_map(Process::losses));
}

fn of_growth(page: &mut Exposition, all: &[Process<'_>]) {
    let rates = all.iter().filter_map(|one| Some((&one.id, one.published.movement.rate? as i64)));
    page.family("memsampler_process_growth_bytes_per_second", "The change in its RSS over the last minute.", rates);
    let times = all.iter().filter_map(|one| Some((&one.id, seconds(one.published.time_left()?))));
    page.family(
        "memsampler_process_time_to_limit_seconds",
        "When its cgroup will be full, at the present rate.",
        times,
    );
    let verdict =
        |one: &Process<'_>| Some(format!("{},verdict=\"{}\"", one.id, one.published.brief.as_ref()?.verdict.name()));
    let verdicts = all.iter().filter_map(verdict).map(|labels| (labels, 1));
    page.family("memsampler_process_verdict", "What its history comes to.", verdicts);
    let sizes = all.iter().flat_map(|one| one.findings(|finding| Some(finding.bytes)));
    page.family("memsampler_finding_bytes", "The memory that a finding explains.", sizes);
    let rates = all.iter().flat_map(|one| one.findings(|finding| Some(finding.rate? as i64)));
    page.family("memsampler_finding_bytes_per_second", "How fast that memory grows.", rates);
    let infos = all.iter().flat_map(Process::finding_infos);
    page.family("memsampler_finding_info", "A finding's culprit and holder.", infos);
}

/// Many processes share a cgroup, so each group has one set of series, from the latest census of any of them.
fn of_cgroups(page: &mut Exposition, all: &[Process<'_>]) {
    let measured = all.iter().filter_map(|one| {
        let ledger = one.record.ledgers.last()?;
        Some((one.window.header.wall_clock.saturating_add(ledger.time), ledger.cgroup.as_ref()?))
    });
    let mut measured: Vec<_> = measured.collect();
    measured.sort_by_key(|&(time, _)| time);
    let latest: BTreeMap<_, _> = measured.into_iter().map(|(_, group)| (limit_value(&group.path), group)).collect();
    let series = latest.iter().flat_map(|(path, group)| {
        CgroupOwner::ALL.map(|owner| (labels([("cgroup", path.as_str()), ("owner", owner.name())]), owner.usage(group)))
    });
    page.family("memsampler_cgroup_usage_bytes", "What a cgroup is charged for, by owner.", series);
}

fn of_agent(page: &mut Exposition, counts: &AgentCounters) {
    page.family("memsampler_build_info", "The version.", [(labels([("version", env!("CARGO_PKG_VERSION"))]), 1)]);
    for (name, help, value) in OF_AGENT {
        page.single(&format!("memsampler_agent_{name}"), help, value(counts));
    }
    page.single("process_cpu_seconds_total", "The agent's own CPU time.", seconds(own_cpu_time()));
    if let Ok(stat) = memsampler_process::Process::open(std::process::id()).and_then(|own| own.stat()) {
        page.single("process_resident_memory_bytes", "The agent's own RSS.", stat.rss * page_size());
    }
}

fn of_destinations(page: &mut Exposition, all: &[Counters]) {
    let id = |one: &Counters| labels([("protocol", one.protocol.name()), ("destination", one.destination.as_str())]);
    for (name, help, value) in OF_DESTINATIONS {
        page.family(&format!("memsampler_push_{name}"), help, all.iter().map(|one| (id(one), value(one))));
    }
    let losses = |one: &Counters| {
        one.losses().map(|(reason, noun, count)| (format!("{},what=\"{reason}-{noun}s\"", id(one)), count))
    };
    page.family("memsampler_push_lost_total", "What will never reach the destination.", all.iter().flat_map(losses));
}

pub(super) fn page(state: &ServerState) -> String {
    let mut page = Exposition::default();
    let published = state.processes();
    let processes: Vec<_> = published.iter().filter_map(|published| Process::new(published)).collect();
    of_processes(&mut page, &processes);
    of_growth(&mut page, &processes);
    of_cgroups(&mut page, &processes);
    of_agent(&mut page, &state.agent().0);
    of_destinations(&mut page, &state.destinations());
    page.0
}
