//! How glibc's malloc has been tuned: by the settings in force, or where those were not read by its environment.

use memsampler_recording::schema::MallocState;

use crate::view::View;

pub(crate) fn limits_arenas(view: &View<'_>, malloc: MallocState) -> bool {
    match malloc.settings {
        Some(settings) => settings.arena_max > 0,
        None => is_in_environment(view, "MALLOC_ARENA_MAX", "glibc.malloc.arena_max"),
    }
}

/// Whether glibc keeps from raising the trim and mmap thresholds, as it does once either is set.
pub(super) fn fixes_thresholds(view: &View<'_>, malloc: MallocState) -> bool {
    match malloc.settings {
        Some(settings) => settings.has_fixed_thresholds,
        None => is_in_environment(view, "MALLOC_TRIM_THRESHOLD_", "glibc.malloc.trim_threshold"),
    }
}

fn is_in_environment(view: &View<'_>, variable: &str, tunable: &str) -> bool {
    let tunables = view.setting("GLIBC_TUNABLES").unwrap_or_default().split(':');
    let mut names = tunables.filter_map(|entry| Some(entry.split_once('=')?.0));
    view.setting(variable).is_some() || names.any(|name| name == tunable)
}
