//! What differs between releases of V8, and is neither exported nor told by its shape. Places are indices of words.

/// One release of V8.
pub(super) struct Release {
    /// Its major and minor version.
    pub version: (u32, u32),
    /// Whether the layout of its objects is known too.
    pub can_be_walked: bool,
    pub header: Header,
    /// The spaces by their numbers, as `v8.getHeapSpaceStatistics` names them.
    pub spaces: &'static [&'static str],
    /// Where a space has the first page of its list.
    pub first_page: usize,
    /// How far `max_semi_space_size_` lies before `max_old_generation_size_`.
    pub semi_space_before_limit: usize,
    /// How far `gc_state_` lies before the counts of collections.
    pub state_before_counts: usize,
    /// How far `old_generation_size_at_last_gc_` lies before the text of the latest collections.
    pub live_before_trace: usize,
}

/// The record that describes a page.
pub(super) struct Header {
    /// Whether the page only points to the record, in its second word. Otherwise it starts with the record.
    pub is_apart: bool,
    pub own_address: usize,
    pub size: usize,
    pub heap: usize,
    pub area_start: usize,
    pub area_end: usize,
    pub allocated: usize,
    pub space: usize,
    /// The set of the page's fields that refer to young objects.
    pub remembered_set: usize,
    /// The link to the next page. That to the previous one follows it.
    pub next: usize,
}

pub(super) const NEW: &str = "new_space";
pub(super) const OLD: &str = "old_space";
const READ_ONLY: &str = "read_only_space";
const CODE: &str = "code_space";
const SHARED: &str = "shared_space";
const TRUSTED: &str = "trusted_space";
const LARGE: &str = "large_object_space";
const NEW_LARGE: &str = "new_large_object_space";
const CODE_LARGE: &str = "code_large_object_space";
const SHARED_LARGE: &str = "shared_large_object_space";
const TRUSTED_LARGE: &str = "trusted_large_object_space";

const NODE_18: Release = Release {
    version: (10, 2),
    can_be_walked: true,
    header: Header {
        is_apart: false,
        size: 0,
        heap: 2,
        area_start: 3,
        area_end: 4,
        allocated: 5,
        space: 8,
        own_address: 10,
        remembered_set: 12,
        next: 29,
    },
    spaces: &[READ_ONLY, OLD, CODE, "map_space", LARGE, CODE_LARGE, NEW_LARGE, NEW],
    first_page: 21,
    semi_space_before_limit: 3,
    state_before_counts: 5,
    live_before_trace: 10,
};

const NODE_20: Release = Release {
    version: (11, 3),
    header: Header { next: 33, ..NODE_18.header },
    spaces: &[READ_ONLY, NEW, OLD, CODE, SHARED, NEW_LARGE, LARGE, CODE_LARGE, SHARED_LARGE],
    first_page: 5,
    state_before_counts: 3,
    live_before_trace: 2,
    ..NODE_18
};

const NODE_22: Release = Release {
    version: (12, 4),
    header: Header {
        is_apart: false,
        own_address: 1,
        size: 2,
        heap: 3,
        area_start: 4,
        area_end: 5,
        allocated: 6,
        space: 9,
        remembered_set: 13,
        next: 33,
    },
    spaces: &[READ_ONLY, NEW, OLD, CODE, SHARED, TRUSTED, NEW_LARGE, LARGE, CODE_LARGE, SHARED_LARGE, TRUSTED_LARGE],
    ..NODE_20
};

const NODE_24: Release = Release {
    version: (13, 6),
    header: Header {
        is_apart: true,
        own_address: 1,
        allocated: 3,
        size: 6,
        area_end: 7,
        heap: 8,
        area_start: 9,
        space: 10,
        remembered_set: 11,
        next: 33,
    },
    spaces: &[
        READ_ONLY,
        NEW,
        OLD,
        CODE,
        SHARED,
        TRUSTED,
        "shared_trusted_space",
        NEW_LARGE,
        LARGE,
        CODE_LARGE,
        SHARED_LARGE,
        "shared_trusted_large_object_space",
        TRUSTED_LARGE,
    ],
    semi_space_before_limit: 4,
    live_before_trace: 3,
    ..NODE_22
};

const NODE_25: Release = Release {
    version: (14, 1),
    can_be_walked: false,
    header: Header { remembered_set: 12, next: 34, ..NODE_24.header },
    ..NODE_24
};

/// Oldest first.
pub(super) static RELEASES: &[Release] = &[NODE_18, NODE_20, NODE_22, NODE_24, NODE_25];

impl Release {
    /// The latest release that is not after `version`, or else the oldest.
    pub fn nearest(version: (u32, u32)) -> &'static Self {
        RELEASES.iter().rfind(|release| release.version <= version).unwrap_or(&RELEASES[0])
    }
}
