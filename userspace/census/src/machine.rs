//! The machine's own settings.

/// How transparent huge pages are set up.
#[derive(Debug, Clone, Copy)]
pub struct HugePages {
    /// Their size.
    pub size: u64,
    /// Whether anonymous memory gets them without asking.
    pub by_default: bool,
}

impl HugePages {
    /// A kernel without them has no such settings.
    pub fn read() -> Self {
        let setting = |name| std::fs::read_to_string(format!("/sys/kernel/mm/transparent_hugepage/{name}")).ok();
        let size = setting("hpage_pmd_size").and_then(|text| text.trim().parse().ok());
        Self {
            size: size.filter(|size: &u64| size.is_power_of_two()).unwrap_or_else(memsampler_process::page_size),
            by_default: setting("enabled").is_some_and(|choices| choices.contains("[always]")),
        }
    }
}
