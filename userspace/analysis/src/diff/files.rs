//! Finds the scripts that moved between two recordings, as they do when each release has a folder of its own.

use memsampler_recording::Tables;
use rustc_hash::FxHashMap;

use crate::frames;

/// The most components at the end of a path that are compared.
const MAX_PARTS: usize = 8;

/// Each script's path, with its package.
fn scripts(tables: &Tables) -> FxHashMap<&str, Option<&str>> {
    let scripts = tables.frames().iter().filter(|frame| frames::is_script(frame));
    scripts.map(|frame| (frame.file.as_str(), frames::package(frame))).collect()
}

fn ending(path: &str, parts: usize) -> &str {
    path.rmatch_indices('/').nth(parts - 1).map_or(path, |(slash, _)| &path[slash + 1..])
}

/// The later path of each script that only the earlier recording has, if just one ends like it in the same package.
pub(super) fn moved<'a>(before: &'a Tables, after: &'a Tables) -> FxHashMap<&'a str, &'a str> {
    let [mut gone, mut new] = [before, after].map(scripts);
    gone.retain(|path, _| new.remove(path).is_none());
    let mut moved = FxHashMap::default();
    for parts in (1..=MAX_PARTS).rev() {
        let mut alike: FxHashMap<_, [Vec<&str>; 2]> = FxHashMap::default();
        for (side, paths) in [&gone, &new].into_iter().enumerate() {
            for (&path, &package) in paths {
                alike.entry((ending(path, parts), package)).or_default()[side].push(path);
            }
        }
        for [earlier, later] in alike.into_values() {
            if let (&[earlier], &[later]) = (&earlier[..], &later[..]) {
                gone.remove(earlier);
                new.remove(later);
                moved.insert(earlier, later);
            }
        }
    }
    moved
}
