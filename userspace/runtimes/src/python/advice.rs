//! What to do about each kind of finding.

use crate::api::advice::Advice;

pub(super) const ADVICE: Advice = Advice {};
