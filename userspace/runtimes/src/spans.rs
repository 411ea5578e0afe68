//! Events and spans from application code.

use crate::runtime::{Progress, Runtime, Target};

pub(crate) struct Spans;

impl Spans {
    pub fn new(_target: Target) -> Self {
        Self
    }
}

impl Runtime for Spans {
    fn poll(&mut self, _is_named: bool) -> Progress {
        Progress::IDLE
    }

    fn look_again(&mut self) {}

    fn finish(&mut self, _is_named: bool) {}
}
