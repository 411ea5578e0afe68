//! The commands. Each module has the arguments of one command and the function that runs it.

pub mod agent;
pub mod diff;
pub mod doctor;
pub mod explain;
pub mod heap;
pub mod manual;
pub mod record;
pub mod report;
pub mod top;
pub mod trace;
