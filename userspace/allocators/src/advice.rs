//! What to do about memory that an allocator keeps, in that allocator's words.

/// The advice of an allocator whose heap the census can read.
#[derive(Debug, Clone, Copy)]
pub struct Advice {
    /// With no more arenas than this, a limit would not help.
    pub few_arenas: u32,
    /// The setting that limits the number of arenas.
    pub arena_limit: Setting,
    /// The setting that makes the allocator return free memory sooner.
    pub trim_threshold: Setting,
    /// The environment variable that holds `name=value` pairs, with colons between them.
    pub tunables_variable: &'static str,
    /// The allocator to try in place of this one.
    pub alternative: &'static str,
}

/// A setting that can be given in the environment.
#[derive(Debug, Clone, Copy)]
pub struct Setting {
    /// Its own environment variable.
    pub variable: &'static str,
    /// Its name in [`Advice::tunables_variable`].
    pub tunable: &'static str,
    /// The sentence that recommends it.
    pub advice: &'static str,
}
