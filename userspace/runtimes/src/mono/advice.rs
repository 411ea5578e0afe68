//! What to do about each kind of finding.

use crate::api::advice::Advice;

/// The words of the fallback runtime suit Mono, which runs the same languages.
pub(super) const ADVICE: Advice = Advice::NONE;
