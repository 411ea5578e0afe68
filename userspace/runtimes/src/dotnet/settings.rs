//! The GC's settings. They come from the runtime where it has reported them, and are otherwise derived by its rules.

use std::io::Read;
use std::path::{Path, PathBuf};

use memsampler_process::{Cgroup, Process, machine_memory};
use serde_json::Value;

use super::environment::{Knobs, leading_number};
use super::locate::Threads;
use crate::api::cursor::Cursor;
use crate::api::environment::{Environment, linked_path};

const MAX_CONFIG_FILE: u64 = 1 << 20;
/// In a container, the heap gets this share of the limit, and no less than this size.
const CONTAINER_PERCENT: u64 = 75;
const MIN_CONTAINER_HEAP: u64 = 20 << 20;

/// The settings that the runtime reports in its rundown. Zero means that one is not set.
#[derive(Debug, Clone, Copy)]
pub(super) struct Reported {
    hard_limit: u64,
    high_memory_percent: u32,
    is_concurrent: bool,
}

impl Reported {
    pub fn decode(payload: &[u8]) -> Option<Self> {
        const OTHER_SIZES: usize = 32;
        let mut fields = Cursor::new(payload);
        let hard_limit = fields.u64()?;
        let high_memory_percent = fields.skip(OTHER_SIZES)?.u32()?;
        Some(Self { hard_limit, high_memory_percent, is_concurrent: fields.u32()? & 1 != 0 })
    }
}

#[derive(Default)]
pub(super) struct Settings {
    environment: Environment,
    /// `None` if runtimeconfig.json was not found. A single-file host keeps it inside the executable.
    properties: Option<Value>,
    threads: Threads,
    /// The runtime's major version, or 0 if it is unknown.
    major_version: u32,
    container_limit: Option<u64>,
    machine_memory: u64,
}

impl Settings {
    pub fn read(process: &Process, major_version: u32) -> Self {
        let environment = Environment::read(process);
        Self {
            properties: read_properties(process, &environment),
            environment,
            threads: Threads::read(process),
            major_version,
            container_limit: Cgroup::all_of(process).iter().filter_map(Cgroup::limit).min(),
            machine_memory: machine_memory(),
        }
    }

    /// Lists the settings by name, leaving out those that are not set or cannot be known.
    pub fn list(&self, reported: Option<Reported>) -> Vec<(&'static str, String)> {
        let switch = |is_on: Option<bool>| is_on.map(|is_on| if is_on { "on" } else { "off" }.to_owned());
        let amount = |value: Option<u64>| value.filter(|&value| value != 0).map(|value| value.to_string());
        let concurrent = reported.map(|gc| gc.is_concurrent).or_else(|| self.flag("gcConcurrent", "Concurrent", true));
        let hard_limit = reported.map(|gc| gc.hard_limit).or_else(|| self.hard_limit());
        let high_memory = reported.map(|gc| gc.high_memory_percent.into());
        let all = [
            ("server GC", switch(self.is_server())),
            ("concurrent GC", switch(concurrent)),
            ("DATAS", switch(self.is_adaptive())),
            ("heap hard limit", amount(hard_limit)),
            (
                "high memory percent",
                amount(high_memory.or_else(|| self.number("GCHighMemPercent", "HighMemoryPercent"))),
            ),
            ("retain VM", switch(self.flag("GCRetainVM", "RetainVM", false))),
            ("conserve memory", amount(self.number("GCConserveMemory", "ConserveMemory"))),
        ];
        all.into_iter().filter_map(|(key, value)| Some((key, value?))).collect()
    }

    /// Whether server GC is in use. The threads are better evidence than the setting, because on one processor the
    /// runtime ignores a request for server GC.
    fn is_server(&self) -> Option<bool> {
        if self.threads.has_finalizer {
            Some(self.threads.has_server_gc)
        } else {
            self.flag("gcServer", "Server", false)
        }
    }

    fn is_adaptive(&self) -> Option<bool> {
        if !self.is_server()? || self.number("GCHeapCount", "HeapCount").is_some_and(|count| count != 0) {
            return Some(false);
        }
        match self.major_version {
            0 => self.number("GCDynamicAdaptationMode", "DynamicAdaptationMode").map(|mode| mode != 0),
            1..8 => Some(false),
            version => self.flag("GCDynamicAdaptationMode", "DynamicAdaptationMode", version > 8),
        }
    }

    fn hard_limit(&self) -> Option<u64> {
        let total = |suffixes: &[&str]| {
            let part = |suffix| self.number(&format!("GCHeapHardLimit{suffix}"), &format!("HeapHardLimit{suffix}"));
            Some(suffixes.iter().filter_map(part).fold(0, u64::saturating_add)).filter(|&total| total != 0)
        };
        // `GCTotalPhysicalMemory` has no counterpart in runtimeconfig.json.
        let assumed = self.environment.number("GCTotalPhysicalMemory").filter(|&bytes| bytes != 0);
        let restricted = assumed.or(self.container_limit);
        let share = |percent: u64| restricted.unwrap_or(self.machine_memory).saturating_mul(percent) / 100;
        let percent = |suffixes| total(suffixes).filter(|&percent| percent < 100).map(share);
        let implied =
            || restricted.and(self.properties.as_ref()).map(|_| share(CONTAINER_PERCENT).max(MIN_CONTAINER_HEAP));
        total(&["SOH", "LOH", "POH"])
            .or_else(|| percent(&["SOHPercent", "LOHPercent", "POHPercent"]))
            .or_else(|| total(&[""]))
            .or_else(|| percent(&["Percent"]))
            .or_else(implied)
    }

    /// Reads a switch. The default applies only if runtimeconfig.json was read, since that file could override it.
    fn flag(&self, knob: &str, property: &str, default: bool) -> Option<bool> {
        self.number(knob, property).map(|value| value != 0).or(self.properties.as_ref().map(|_| default))
    }

    /// Reads a numeric setting. An environment variable overrides runtimeconfig.json, even if it holds no number.
    fn number(&self, knob: &str, property: &str) -> Option<u64> {
        if self.environment.knob(knob).is_some() {
            return self.environment.number(knob);
        }
        match self.properties.as_ref()?.get(format!("System.GC.{property}"))? {
            Value::Bool(is_on) => Some(u64::from(*is_on)),
            Value::String(text) => match text.trim_start().to_ascii_lowercase().as_str() {
                "true" => Some(1),
                "false" => Some(0),
                // The file's numbers are written as in C.
                text => leading_number(text, if text.starts_with('0') { 8 } else { 10 }),
            },
            other => other.as_u64(),
        }
    }
}

fn read_properties(process: &Process, environment: &Environment) -> Option<Value> {
    let named = config_path(&process.command_line().ok()?, &linked_path(process, "exe")?)?;
    let open = |path: &Path| process.open_file(path).ok();
    let file = environment.absolute(process, &named).iter().find_map(|path| open(path))?;
    let text = std::io::read_to_string(file.take(MAX_CONFIG_FILE)).ok()?;
    let config: Value = serde_json::from_str(text.trim_start_matches('\u{feff}')).ok()?;
    Some(config.pointer("/runtimeOptions/configProperties").cloned().unwrap_or_default())
}

fn config_path(arguments: &[String], executable: &Path) -> Option<PathBuf> {
    if executable.file_name()? != "dotnet" {
        return Some(format!("{}.runtimeconfig.json", executable.to_str()?).into());
    }
    let assembly = arguments.iter().position(|word| word.ends_with(".dll") || word.ends_with(".exe"))?;
    Some(match arguments[..assembly].windows(2).find(|pair| pair[0] == "--runtimeconfig") {
        Some(pair) => PathBuf::from(&pair[1]),
        None => Path::new(&arguments[assembly]).with_extension("runtimeconfig.json"),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn listed(settings: &Settings, reported: Option<Reported>) -> String {
        settings.list(reported).iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(", ")
    }

    #[test]
    fn the_environment_is_hexadecimal_and_wins_over_the_file() {
        let variables = [("DOTNET_GCHighMemPercent", "50"), ("COMPlus_gcConcurrent", "0")];
        let settings = Settings {
            environment: Environment(variables.map(|(key, value)| (key.into(), value.into())).into()),
            properties: Some(json!({"System.GC.Server": true, "System.GC.Concurrent": true,
                "System.GC.HeapHardLimitPercent": "25", "System.GC.ConserveMemory": 5})),
            major_version: 10,
            machine_memory: 4000,
            ..Settings::default()
        };
        let expected = "server GC=on, concurrent GC=off, DATAS=on, heap hard limit=1000, high memory percent=80, \
                        retain VM=off, conserve memory=5";
        assert_eq!(listed(&settings, None), expected);
    }

    #[test]
    fn a_container_limit_implies_a_hard_limit() {
        let settings =
            Settings { properties: Some(Value::Null), container_limit: Some(1 << 30), ..Settings::default() };
        assert_eq!(settings.hard_limit(), Some(768 << 20));
    }

    #[test]
    fn without_the_file_only_evidence_counts() {
        let threads = Threads { has_finalizer: true, has_server_gc: true };
        let settings = Settings { threads, container_limit: Some(1 << 30), major_version: 10, ..Settings::default() };
        assert_eq!(listed(&settings, None), "server GC=on");
        let reported = Reported { hard_limit: 9, high_memory_percent: 0, is_concurrent: true };
        assert_eq!(listed(&settings, Some(reported)), "server GC=on, concurrent GC=on, heap hard limit=9");
    }

    #[test]
    fn finds_the_file_for_each_kind_of_host() {
        let path = |line: &str, executable: &str| {
            config_path(&line.split(' ').map(str::to_owned).collect::<Vec<_>>(), Path::new(executable)).unwrap()
        };
        assert_eq!(
            path("dotnet Shop.Api.dll --runtimeconfig x", "/bin/dotnet"),
            Path::new("Shop.Api.runtimeconfig.json")
        );
        assert_eq!(path("dotnet exec --runtimeconfig a.json Shop.dll", "/bin/dotnet"), Path::new("a.json"));
        assert_eq!(path("./Shop.Api plugin.dll", "/app/Shop.Api"), Path::new("/app/Shop.Api.runtimeconfig.json"));
    }
}
