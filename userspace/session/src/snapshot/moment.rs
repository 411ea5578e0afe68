//! A recording of one moment, for which nothing is hooked.

use std::sync::Arc;

use anyhow::Result;
use memsampler_capture::FollowOptions;
use memsampler_process::{Process, now};

use crate::attach::own_memory;
use crate::build::pipeline::Pipeline;
use crate::options::Options;
use crate::pace::Pace;

/// Checks that the process can be measured, and starts the recording's clock.
pub(super) fn begin(process: &Arc<Process>) -> Result<Pipeline> {
    memsampler_capture::check_privileges()?;
    memsampler_capture::check_target(process)?;
    own_memory::check(process, own_memory::FOR_A_CENSUS, "run it from outside that cgroup")?;
    let follow = FollowOptions { lifetimes: true, ..FollowOptions::default() };
    let mut pipeline = Pipeline::new(process, &Options { follow, ..Options::default() }, Pace::ONE);
    pipeline.header.is_snapshot = true;
    pipeline.begin(now());
    Ok(pipeline)
}
