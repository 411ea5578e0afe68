//! Two copies of a service share one core, and get their load from the other. Whatever slows the machine slows both.

use std::process::{Child, Command, Stdio};

use crate::measure::cpu_seconds;
use crate::support::*;

/// `command`, to be run on that core alone.
pub fn on_core(core: u32, command: &Command) -> Command {
    let mut pinned = Command::new("taskset");
    pinned.args(["--cpu-list", &core.to_string()]).arg(command.get_program()).args(command.get_args());
    pinned.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    pinned
}

/// A run of `wrk`.
pub struct Load(Child);

impl Load {
    pub fn start(service: &Target, scheme: &str, seconds: u32) -> Self {
        let url = format!("{scheme}://127.0.0.1:{}/order", service.greeting[0]);
        let mut wrk = Command::new("wrk");
        wrk.args(["-t1", "-c16", "--latency", &format!("-d{seconds}s"), &url]);
        Self(on_core(1, &wrk).stdout(Stdio::piped()).spawn().unwrap())
    }

    /// The requests served, and the 99th percentile of their latency in milliseconds.
    pub fn finish(self) -> (f64, f64) {
        let text = String::from_utf8(self.0.wait_with_output().unwrap().stdout).unwrap();
        let word = |mark: &str, index| {
            text.lines().find(|line| line.contains(mark)).unwrap().split_whitespace().nth(index).unwrap()
        };
        let latency = word(" 99%", 1);
        let (number, unit) = latency.split_at(latency.find(char::is_alphabetic).unwrap());
        let scale = [("us", 0.001), ("ms", 1.0), ("s", 1000.0)].into_iter().find(|(name, _)| *name == unit).unwrap().1;
        (word("requests in", 0).parse().unwrap(), number.parse::<f64>().unwrap() * scale)
    }
}

/// One stretch of load, as the first copy's figures over its twin's.
#[derive(Clone, Copy)]
pub struct Window {
    /// CPU time per request, with memsampler's own.
    pub cpu: f64,
    /// memsampler's own, as a share of the first copy's.
    pub own_share: f64,
    pub latency: f64,
}

pub struct Twins {
    pub copies: [Target; 2],
    scheme: &'static str,
}

impl Twins {
    pub fn start(command: &Command, scheme: &'static str) -> Self {
        Self { copies: [(); 2].map(|()| Target::start(&mut on_core(0, command))), scheme }
    }

    /// Loads both for so long. `sampler` is attached to the first.
    pub fn measure(&self, seconds: u32, sampler: Option<&Sampler>) -> Window {
        let own_time = || sampler.map_or(0.0, |sampler| cpu_seconds(&sampler.process));
        let times = || self.copies.each_ref().map(|copy| cpu_seconds(&copy.process));
        let own_before = own_time();
        let before = times();
        let [first, twin] =
            self.copies.each_ref().map(|copy| Load::start(copy, self.scheme, seconds)).map(Load::finish);
        let own = own_time() - own_before;
        let after = times();
        let [first_time, twin_time] = [0, 1].map(|which| after[which] - before[which]);
        Window {
            cpu: (first_time + own) / first.0 / (twin_time / twin.0),
            own_share: own / first_time,
            latency: first.1 / twin.1,
        }
    }
}
