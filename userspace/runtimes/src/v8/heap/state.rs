//! What a census gets: the regions, and the sums over all isolates.

use memsampler_facts::heaps::{GcState, Setting, Space as SpaceState};
use memsampler_facts::ledger::Owner;
use rustc_hash::{FxHashMap, FxHashSet};

use super::pages::{PAGE, Page};
use super::release::NEW;
use super::spaces::{self, Space};
use super::survey::{Survey, Surveyor};
use crate::api::heap::Region;

const MIB: u64 = 1 << 20;
/// The name for the free pages that V8 keeps for reuse.
const POOL: &str = "pool";

pub(super) fn regions(surveyor: &Surveyor<'_>) -> Vec<Region> {
    let mut is_code_space = FxHashMap::default();
    let is_code = |page: &&Page| {
        let name = || spaces::name_of(surveyor.target.memory, surveyor.release, page.heap, page.space);
        *is_code_space.entry(page.space).or_insert_with(|| name().is_some_and(spaces::is_code))
    };
    let (code, objects) = surveyor.scanned.iter().partition(is_code);
    let region = |pages: Vec<&Page>, owner| {
        let ranges = pages.into_iter().map(|page| page.range.clone()).collect();
        Region { ranges, owner, part: None, is_certain: true }
    };
    vec![region(objects, Owner::GcHeap), region(code, Owner::RuntimeCode)]
}

/// The state of the heaps in `surveys`, of which there is at least one.
pub(super) fn sum(surveys: &[Survey], scanned: &[Page]) -> GcState {
    let total = |of: fn(&Survey) -> u64| surveys.iter().map(of).sum::<u64>();
    let spaces = space_states(surveys, scanned);
    let old_total = total(old);
    // The first isolate that reaches its own limit fails, however much room the others have.
    let fullest = surveys.iter().min_by_key(|survey| survey.isolate.max_old.saturating_sub(old(survey)));
    let has_live = surveys.iter().any(|survey| survey.isolate.live.is_some());
    GcState {
        collector: match surveys.len() {
            1 => "generational".to_owned(),
            count => format!("generational, {count} isolates"),
        },
        used: spaces.iter().map(|space| space.used).sum(),
        committed: spaces.iter().map(|space| space.used + space.free).sum(),
        limit: fullest.map(|survey| survey.isolate.max_old + old_total - old(survey)),
        // An isolate that has never needed a mark-compact is small, and counts whole.
        live: has_live.then(|| total(|survey| survey.isolate.live.unwrap_or_else(|| old(survey)))),
        old: Some(old_total),
        collections: Some(total(|survey| survey.progress.collections.into())),
        full_collections: Some(total(|survey| survey.progress.full_collections.into())),
        budget: Some(total(new_space)),
        external: surveys.iter().map(|survey| survey.isolate.external).sum(),
        settings: fullest.map(settings).unwrap_or_default(),
        spaces,
        ..GcState::default()
    }
}

fn old(survey: &Survey) -> u64 {
    survey.spaces.iter().filter(|space| !space.is_young()).map(Space::used).sum()
}

/// Both halves count: the program fills one, and the scavenger needs the other.
fn new_space(survey: &Survey) -> u64 {
    survey.spaces.iter().filter(|space| space.name == NEW).map(Space::committed).sum()
}

fn settings(survey: &Survey) -> Vec<Setting> {
    let setting = |key: &str, bytes: u64| Setting { key: key.to_owned(), value: (bytes / MIB).to_string() };
    vec![
        setting("--max-old-space-size", survey.isolate.max_old),
        setting("--max-semi-space-size", survey.isolate.max_semi_space),
    ]
}

fn space_states(surveys: &[Survey], scanned: &[Page]) -> Vec<SpaceState> {
    let mut states: Vec<SpaceState> = Vec::new();
    let mut add = |name: &str, used: u64, committed: u64| {
        let free = committed.saturating_sub(used);
        if let Some(state) = states.iter_mut().find(|state| state.name == name) {
            state.used += used;
            state.free += free;
        } else if committed > 0 {
            states.push(SpaceState { name: name.to_owned(), used, free, pinned: None });
        }
    };
    let spaces = || surveys.iter().flat_map(|survey| &survey.spaces);
    spaces().for_each(|space| add(space.name, space.used(), space.committed()));
    let listed: FxHashSet<u64> = spaces().flat_map(|space| &space.pages).map(|page| page.range.start).collect();
    let is_pooled =
        |page: &&Page| (page.heap != 0 || page.size() == PAGE) && page.next == 0 && !listed.contains(&page.range.start);
    add(POOL, 0, scanned.iter().filter(is_pooled).map(Page::size).sum());
    states.sort_by(|left, right| left.name.cmp(&right.name));
    states
}
