//! Code that a runtime has compiled.

/// A body of compiled code.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Code {
    /// When it was loaded, or 0 if that was at some unknown earlier time.
    pub time: u64,
    /// Its first address.
    pub start: u64,
    /// Unknown for a ReadyToRun method that is first used after the attach.
    pub size: Option<u32>,
    /// As in source: `Shop.Cart.Checkout(int, string)`.
    pub name: String,
    /// Whether the runtime made it for its own plumbing, as it does marshalling stubs.
    pub is_stub: bool,
    /// Whether the program emitted it at run time.
    pub is_dynamic: bool,
}
