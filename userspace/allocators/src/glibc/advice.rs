//! What to do about memory that glibc keeps.

use crate::advice::Advice;

pub(super) static ADVICE: Advice = Advice {};
