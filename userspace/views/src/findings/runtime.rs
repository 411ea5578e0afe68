//! `code-growth` and `thread-growth`.

use memsampler_facts::ledger::Part;
use memsampler_recording::schema::{Ledger, Metric, Owner};

use super::advice::{self, Runtime};
use super::growth::{self, Growth};
use super::{Finding, Kind, MIB};
use crate::culprit::{self, Blame, Group};
use crate::units;
use crate::view::View;

const FEWEST_EMITTED_METHODS: i64 = 100;
/// A service that warms up compiles a few megabytes.
const SMALLEST_CODE_GROWTH: i64 = 16 * MIB;
const FEWEST_THREADS: i64 = 16;

/// How much all of `owners` grew while `growth` lasted.
fn cost(view: &View<'_>, growth: Growth, owners: [Owner; 2]) -> Growth {
    let rise = |owner| {
        let points = growth::footprint(view, owner);
        (growth::level(&points, view.to) - growth::level(&points, growth.since)).max(0.0) as i64
    };
    Growth { amount: owners.map(rise).iter().sum(), ..growth }
}

/// The first of the user's own, and the words that name it.
fn blamed(view: &View<'_>, groups: Vec<Group>) -> (Option<Group>, String) {
    let own = groups.into_iter().find(|group| Blame::of(view.tables, group.stack()).is_own());
    let words = own.as_ref().map(|group| format!(", mostly from {}", Blame::of(view.tables, group.stack()).culprit()));
    (own, words.unwrap_or_default())
}

pub(super) fn code_growth(view: &View<'_>) -> Option<Finding> {
    let emitted = Growth::steady(&growth::series(view, |ledger| Some(ledger.emitted_methods.into())));
    let emitted = emitted.filter(|growth| growth.amount >= FEWEST_EMITTED_METHODS);
    let runtime = Runtime::of(view);
    // A JVM's code cache has a limit, and its metaspace has none.
    let metaspace = |ledger: &Ledger| Some(ledger.part(Part::METASPACE)?.needed());
    let bytes = match runtime {
        Runtime::Java => growth::series(view, metaspace),
        _ => growth::footprint(view, Owner::RuntimeCode),
    };
    let in_bytes =
        || Growth::steady(&bytes).filter(|growth| growth.amount >= advice::warm_up(view, SMALLEST_CODE_GROWTH));
    let growth = cost(view, emitted.or_else(in_bytes)?, [Owner::RuntimeCode, Owner::MallocInUse]);
    let (culprit, from) = blamed(view, culprit::group(view.tables, view.pages_of(Owner::RuntimeCode)));
    let loaded = if runtime == Runtime::Java { "Metaspace grows, as classes" } else { "Code and types" };
    let what = emitted.map_or(format!("{loaded} keep being loaded"), |emitted| {
        format!("{} were emitted and not unloaded", units::plural(emitted.amount, "method"))
    });
    let summary = format!("{what}{from}. With what the runtime keeps for them, that is {}.", growth.describe());
    let is_serializer = |group: &Group| {
        group.rows.iter().any(|row| Blame::of(view.tables, row.stack).passes_through(&["System.Xml.Serialization."]))
    };
    let advice = if culprit.as_ref().is_some_and(is_serializer) {
        "An XmlSerializer with overrides, a root or extra types emits an assembly that is never unloaded. Create it once, and keep it in a static field."
    } else {
        "Create each XmlSerializer, compiled Regex, compiled expression and DynamicMethod once, and reuse it. Load short-lived assemblies into a collectible AssemblyLoadContext."
    };
    let advice = runtime.how_to_bound_code().unwrap_or(advice);
    let evidence = emitted.map(|emitted| ("emitted_methods", emitted.amount as f64)).into_iter().collect();
    Some(Finding { culprit, evidence, ..Finding::growing(Kind::CodeGrowth, view, growth, summary, advice) })
}

pub(super) fn thread_growth(view: &View<'_>) -> Option<Finding> {
    let threads = Growth::steady(&growth::series(view, |ledger| Some(ledger.threads.into())))
        .filter(|growth| growth.amount >= FEWEST_THREADS)?;
    let growth = cost(view, threads, [Owner::ThreadStacks, Owner::MallocInUse]);
    let mut stacks = view.all_rows(Metric::Reserved).to_vec();
    stacks.retain(|row| view.tables.stack(row.stack).take(4).any(|frame| frame.name.contains("pthread_create")));
    let groups = culprit::growth(view.tables, stacks);
    let is_pool = groups.first().is_some_and(|group| {
        Blame::of(view.tables, group.stack()).passes_through(&["System.Threading.PortableThreadPool."])
    });
    let (culprit, from) = blamed(view, groups.into_iter().filter(|_| !is_pool).collect());
    let now = view.ledgers().last()?.threads;
    let summary = format!(
        "Threads grew steadily by {} to {}{from}. They cost {}.",
        units::count(threads.amount),
        units::count(now),
        growth.describe()
    );
    let advice = if is_pool {
        "The thread pool adds threads because its workers are blocked. Replace .Result, .Wait() and Thread.Sleep with await."
    } else {
        "Let each thread end, or run the work on a pool. Clients that own a thread, such as for a queue or a file watcher, must be shared or disposed."
    };
    let advice = Runtime::of(view).how_to_bound_threads().unwrap_or(advice);
    let evidence = vec![("threads", f64::from(now)), ("new_threads", threads.amount as f64)];
    Some(Finding { culprit, evidence, ..Finding::growing(Kind::ThreadGrowth, view, growth, summary, advice) })
}
