//! How malloc has been tuned: by the settings in force, or by the environment where those were not read.

use memsampler_recording::schema::MallocState;

use crate::descriptors::{AllocatorAdvice, AllocatorSetting};
use crate::view::View;

pub(crate) fn limits_arenas(view: &View<'_>, malloc: MallocState, allocator: &AllocatorAdvice) -> bool {
    match malloc.settings {
        Some(settings) => settings.arena_max > 0,
        None => is_in_environment(view, allocator, allocator.arena_limit),
    }
}

/// Whether the allocator has stopped raising its trim and mmap thresholds, as it does once either is set.
pub(crate) fn fixes_thresholds(view: &View<'_>, malloc: MallocState, allocator: &AllocatorAdvice) -> bool {
    match malloc.settings {
        Some(settings) => settings.has_fixed_thresholds,
        None => is_in_environment(view, allocator, allocator.trim_threshold),
    }
}

fn is_in_environment(view: &View<'_>, allocator: &AllocatorAdvice, setting: AllocatorSetting) -> bool {
    let tunables = view.setting(allocator.tunables_variable).unwrap_or_default().split(':');
    let mut names = tunables.filter_map(|entry| Some(entry.split_once('=')?.0));
    view.setting(setting.variable).is_some() || names.any(|name| name == setting.tunable)
}
