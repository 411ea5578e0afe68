//! The model's parameters.

/// What the model needs to know of the machine and the recording.
#[derive(Debug, Clone, Copy)]
pub struct Settings {
    /// When the recording began.
    pub start: u64,
    /// The size of a page.
    pub page: u64,
    /// The size of a transparent huge page.
    pub huge_page: u64,
    /// Whether anonymous memory gets huge pages without asking.
    pub huge_by_default: bool,
    /// Past this many live samples of malloc, old ones are merged.
    pub max_live_samples: Option<usize>,
}

impl Default for Settings {
    /// These settings suffice for a model that gets no page faults and no census.
    fn default() -> Self {
        Self { start: 0, page: 4096, huge_page: 2 << 20, huge_by_default: false, max_live_samples: None }
    }
}
