//! The settings that are both flags and keys of the file.

use std::collections::BTreeMap;
use std::time::Duration;

use clap::Args;
use memsampler_agent::{Selection, Settings};
use memsampler_export::{DEFAULT_SPOOL_DIR, DEFAULT_SPOOL_SIZE, Destination, Listen, PushSettings};
use memsampler_recording::schema::Label;
use memsampler_session::MallocMode;
use serde::Deserialize;

use super::values::*;
use crate::options::live::{GcAlloc, LiveArgs, Malloc, Rundown};
use crate::options::parsers::parse_label;

const SELECTION_HEADING: &str = "Which processes (the whole host, unless narrowed)";
const RECORDING_HEADING: &str = "What is recorded";
const OUTPUT_HEADING: &str = "Where profiles go";

#[derive(Args, Deserialize, Clone, Default)]
#[serde(default, deny_unknown_fields)]
pub struct AgentOptions {
    /// Only those in this cgroup or beneath it; repeatable
    #[arg(long, value_name = "PATH", help_heading = SELECTION_HEADING)]
    #[serde(deserialize_with = "one_or_more")]
    pub cgroup: Vec<PathValue>,
    /// Only those whose name matches, such as ^Shop$ for `dotnet Shop.dll`; repeatable
    #[arg(long, value_name = "REGEX", help_heading = SELECTION_HEADING)]
    #[serde(deserialize_with = "one_or_more")]
    pub comm: Vec<Pattern>,
    /// Only those that run dotnet, java, mono, node, python or native code; repeatable
    #[arg(long, value_name = "NAME", help_heading = SELECTION_HEADING)]
    #[serde(deserialize_with = "one_or_more")]
    pub runtime: Vec<Runtime>,
    /// Leave younger ones alone [default: 5s]
    #[arg(long, value_name = "TIME", help_heading = SELECTION_HEADING)]
    pub min_age: Option<Time>,
    /// Follow no more at once [default: 2048]
    #[arg(long, value_name = "COUNT", help_heading = SELECTION_HEADING)]
    pub max_processes: Option<Count>,

    /// The length of each recording and pushed profile [default: 1m]
    #[arg(long, value_name = "TIME", help_heading = RECORDING_HEADING)]
    pub interval: Option<Period>,
    /// How much is kept in memory, for findings and for an OOM kill [default: 10m]
    #[arg(long, value_name = "TIME", help_heading = RECORDING_HEADING)]
    pub history: Option<Period>,
    /// How malloc is watched: auto, probe, shim or off [default: auto]
    #[arg(long, value_name = "MODE", help_heading = RECORDING_HEADING)]
    pub malloc: Option<MallocChoice>,
    /// How many processes have the probes of --malloc auto at once; those that grow come first [default: 32]
    #[arg(long, value_name = "COUNT", help_heading = RECORDING_HEADING)]
    pub max_probed: Option<Count>,
    /// The budget of --malloc auto, for all processes together [default: 2]
    #[arg(long, value_name = "PERCENT", help_heading = RECORDING_HEADING)]
    pub max_overhead: Option<Percent>,
    /// Mean bytes between malloc samples; 0 takes every one [default: adapts to the rate]
    #[arg(long, value_name = "SIZE", help_heading = RECORDING_HEADING)]
    pub sample_interval: Option<Size>,
    /// Whether to ask .NET, or a JVM if need be, for the names of code that is already compiled: auto or off [default: auto]
    #[arg(long, value_name = "WHEN", help_heading = RECORDING_HEADING)]
    pub rundown: Option<RundownChoice>,
    /// Never look into the heaps of a process whose memory climbs
    #[arg(long, help_heading = RECORDING_HEADING)]
    pub no_contents: bool,
    /// Also sample CPU stacks
    #[arg(long, help_heading = RECORDING_HEADING)]
    pub cpu: bool,
    /// Also sample .NET's managed allocations
    #[arg(long, help_heading = RECORDING_HEADING)]
    pub gc_alloc: bool,
    /// A label for every process; repeatable
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_label, help_heading = RECORDING_HEADING)]
    #[serde(skip)]
    pub label: Vec<(String, String)>,
    #[arg(skip)]
    pub labels: BTreeMap<String, Text>,

    /// Keep rotating recordings here, and the last minutes before each OOM kill
    #[arg(long, value_name = "DIR", help_heading = OUTPUT_HEADING)]
    pub output_dir: Option<PathValue>,
    /// The most that they may take [default: 1GiB]
    #[arg(long, value_name = "SIZE", help_heading = OUTPUT_HEADING)]
    pub output_size: Option<SizeLimit>,
    /// Serve metrics, a health check and pprof; a bare port means loopback
    #[arg(long, value_name = "ADDR", help_heading = OUTPUT_HEADING)]
    pub listen: Option<Listen>,
    /// Where profiles wait while a receiver is down [default: /var/lib/memsampler/spool]
    #[arg(long, value_name = "DIR", help_heading = OUTPUT_HEADING)]
    pub spool_dir: Option<PathValue>,
    /// The most that they may take [default: 256MiB]
    #[arg(long, value_name = "SIZE", help_heading = OUTPUT_HEADING)]
    pub spool_size: Option<SizeLimit>,
    #[arg(skip)]
    pub push: Vec<Destination>,
}

fn flags_or_file<T>(flags: Vec<T>, file: Vec<T>) -> impl Iterator<Item = T> {
    if flags.is_empty() { file } else { flags }.into_iter()
}

pub fn describe_malloc(mode: MallocMode) -> Option<&'static str> {
    match mode {
        MallocMode::Auto => None,
        MallocMode::Probe => Some("probe malloc whatever it costs"),
        MallocMode::Shim => Some("load the shim into each process"),
        MallocMode::Off => Some("leave malloc alone"),
    }
}

impl AgentOptions {
    /// Merges the flags with the file. A flag overrides the file, and the file overrides the default. Labels and push
    /// destinations are taken from both.
    pub fn into_settings(self, file: Self) -> Result<Settings, String> {
        let given = file.labels.into_iter().map(|(key, text)| (key, text.0)).chain(self.label);
        let given: BTreeMap<_, _> = given.collect();
        let selection = Selection {
            cgroups: flags_or_file(self.cgroup, file.cgroup).map(|path| path.0).collect(),
            names: flags_or_file(self.comm, file.comm).map(|pattern| pattern.0).collect(),
            runtimes: flags_or_file(self.runtime, file.runtime).map(|name| name.0).collect(),
            min_age: self.min_age.or(file.min_age).map_or(Duration::from_secs(5), |time| time.0),
            max_processes: self.max_processes.or(file.max_processes).map_or(2048, |count| count.0),
            labels: given.into_iter().map(|(key, text)| Label::new(key, text)).collect(),
        };
        let live = LiveArgs {
            pid: None,
            duration: None,
            malloc: self.malloc.or(file.malloc).map_or(Malloc::Auto, |mode| mode.0),
            max_overhead: self.max_overhead.or(file.max_overhead).map_or(2.0, |percent| percent.0),
            rundown: self.rundown.or(file.rundown).map_or(Rundown::Auto, |when| when.0),
            sample_interval: self.sample_interval.or(file.sample_interval).map(|size| size.0),
            min_size: None,
            alloc_fns: Vec::new(),
            gc_alloc: (self.gc_alloc || file.gc_alloc).then_some(GcAlloc::Sampled),
            events: Vec::new(),
            force: false,
            program: Vec::new(),
        };
        let mut options = live.options();
        options.follow.launched = false;
        options.contents = !(self.no_contents || file.no_contents);
        options.follow.cpu = self.cpu || file.cpu;
        let settings = Settings {
            selection,
            options,
            max_probed: self.max_probed.or(file.max_probed).map_or(32, |count| count.0),
            interval: self.interval.or(file.interval).map_or(Duration::from_secs(60), |time| time.0),
            history: self.history.or(file.history).map_or(Duration::from_secs(600), |time| time.0),
            output_dir: self.output_dir.or(file.output_dir).map(|path| path.0),
            output_size: self.output_size.or(file.output_size).map_or(1 << 30, |size| size.0),
            listen: self.listen.or(file.listen),
            push: PushSettings {
                destinations: [file.push, self.push].concat(),
                spool_dir: self.spool_dir.or(file.spool_dir).map_or(DEFAULT_SPOOL_DIR.into(), |path| path.0),
                spool_size: self.spool_size.or(file.spool_size).map_or(DEFAULT_SPOOL_SIZE, |size| size.0),
            },
        };
        if settings.output_dir.is_none() && settings.listen.is_none() && settings.push.destinations.is_empty() {
            let advice = "--output-dir DIR, --listen PORT, --otlp, --otlp-grpc, --parca or --pyroscope URL, \
                or the same in --config FILE";
            return Err(format!("say where the profiles go: {advice}"));
        }
        Ok(settings)
    }
}
