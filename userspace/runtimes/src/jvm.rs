//! HotSpot JVMs.

use crate::runtime::{Progress, Runtime, Target};

pub(crate) struct Jvm;

impl Jvm {
    pub fn new(_target: Target) -> Self {
        Self
    }
}

impl Runtime for Jvm {
    fn poll(&mut self, _is_named: bool) -> Progress {
        Progress::IDLE
    }

    fn look_again(&mut self) {}

    fn finish(&mut self, _is_named: bool) {}
}
