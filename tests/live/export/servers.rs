//! A real OpenTelemetry Collector and a real Prometheus, each on a port of loopback that the kernel chose.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use memsampler_export::Protocol;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{skip, wait_until};

pub fn curl(url: &str, options: &[&str]) -> Option<Vec<u8>> {
    let output = Command::new("curl").args(["-fsS", "--noproxy", "*", "-m", "60", url]).args(options).output().unwrap();
    output.status.success().then_some(output.stdout)
}

/// The TCP port on which a process listens.
fn port_of(pid: u32) -> Option<u16> {
    let descriptors = fs::read_dir(format!("/proc/{pid}/fd")).ok()?.flatten();
    let open: Vec<PathBuf> = descriptors.filter_map(|entry| fs::read_link(entry.path()).ok()).collect();
    fs::read_to_string(format!("/proc/{pid}/net/tcp")).ok()?.lines().find_map(|line| {
        let fields: Vec<&str> = line.split_whitespace().collect();
        let is_own = fields[3] == "0A" && open.contains(&format!("socket:[{}]", fields[9]).into());
        u16::from_str_radix(fields[1].strip_prefix("0100007F:").filter(|_| is_own)?, 16).ok()
    })
}

struct Daemon {
    child: Child,
    folder: TempDir,
}

impl Daemon {
    /// It runs in a folder of its own, with `config.yaml`, and this gives its port.
    fn start(command: &mut Command, config: &Value) -> (Self, u16) {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("config.yaml"), config.to_string()).unwrap();
        let log = fs::File::create(folder.path().join("log")).unwrap();
        let child = command.current_dir(&folder).stdout(Stdio::null()).stderr(log).spawn().unwrap();
        let mut daemon = Self { child, folder };
        let mut port = None;
        wait_until("the server listens", || {
            assert!(daemon.child.try_wait().unwrap().is_none(), "{}", daemon.read("log"));
            port = port_of(daemon.child.id());
            port.is_some()
        });
        (daemon, port.unwrap())
    }

    fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.folder.path().join(name)).unwrap_or_default()).into()
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}

/// Makes a certificate for 127.0.0.1 in `folder`, with `key.pem` beside it.
pub fn certificate(folder: &Path) -> PathBuf {
    let arguments = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=test \
        -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE -keyout key.pem -out cert.pem";
    let output = Command::new("openssl").args(arguments.split_whitespace()).current_dir(folder).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    folder.join("cert.pem")
}

/// One sample, as the collector wrote it out.
#[derive(Debug)]
pub struct Received {
    pub resource: BTreeMap<String, String>,
    pub attributes: BTreeMap<String, String>,
    pub sample_type: String,
    pub time: i64,
    pub duration: i64,
    /// Leaf first.
    pub stack: Vec<String>,
    pub value: i64,
}

/// OTLP's JSON leaves out zeros, and quotes numbers of 64 bits.
fn number(value: &Value) -> i64 {
    value.as_i64().or_else(|| value.as_str()?.parse().ok()).unwrap_or(0)
}

fn each(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn samples_in(request: &Value) -> Vec<Received> {
    let entry = |table: &str, index: &Value| &request["dictionary"][table][number(index) as usize];
    let text = |index: &Value| entry("stringTable", index).as_str().unwrap().to_owned();
    // The collector may move a key or a value into the string table.
    let pair = |pair: &Value| {
        let key = pair["key"].as_str().map_or_else(|| text(&pair["keyStrindex"]), str::to_owned);
        let value = pair["value"].as_object().unwrap().values().next().unwrap();
        (key, value.as_str().map_or_else(|| text(value), str::to_owned))
    };
    let resource = &request["resourceProfiles"][0];
    let labels: BTreeMap<String, String> = each(&resource["resource"]["attributes"]).map(pair).collect();
    let received = |profile: &Value, sample: &Value| {
        let locations = each(&entry("stackTable", &sample["stackIndex"])["locationIndices"]);
        let lines = locations.flat_map(|index| each(&entry("locationTable", index)["lines"]));
        let attributes = each(&sample["attributeIndices"]).map(|index| entry("attributeTable", index));
        Received {
            resource: labels.clone(),
            attributes: attributes.map(pair).collect(),
            sample_type: text(&profile["sampleType"]["typeStrindex"]),
            time: number(&profile["timeUnixNano"]),
            duration: number(&profile["durationNano"]),
            stack: lines.map(|line| text(&entry("functionTable", &line["functionIndex"])["nameStrindex"])).collect(),
            value: each(&sample["values"]).map(number).sum(),
        }
    };
    let profiles = each(&resource["scopeProfiles"][0]["profiles"]);
    profiles.flat_map(|profile| each(&profile["samples"]).map(|sample| received(profile, sample))).collect()
}

pub struct Collector {
    pub url: String,
    daemon: Daemon,
    lines_taken: usize,
    samples: Vec<Received>,
}

impl Collector {
    /// With a certificate, it speaks only TLS.
    pub fn start(protocol: Protocol, certificate: Option<&Path>) -> Option<Self> {
        let program = Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/target/tools/collector"));
        if !program.exists() {
            return skip("there is no collector; run scripts/build-go-tools");
        }
        let mut server = json!({"endpoint": "127.0.0.1:0"});
        if let Some(certificate) = certificate {
            server["tls"] = json!({"cert_file": certificate, "key_file": certificate.with_file_name("key.pem")});
        }
        let transport = if protocol == Protocol::OtlpGrpc { "grpc" } else { "http" };
        let config = json!({
            "receivers": {"otlp": {"protocols": {transport: server}}},
            "exporters": {"file": {"path": "profiles.json", "flush_interval": "50ms"}},
            "service": {"pipelines": {"profiles": {"receivers": ["otlp"], "exporters": ["file"]}}},
        });
        let arguments = ["--config=file:config.yaml", "--feature-gates=+service.profilesSupport"];
        let (daemon, port) = Daemon::start(Command::new(program).args(arguments), &config);
        let url = format!("http{}://127.0.0.1:{port}", if certificate.is_some() { "s" } else { "" });
        Some(Self { url, daemon, lines_taken: 0, samples: Vec::new() })
    }

    /// All so far.
    pub fn samples(&mut self) -> &[Received] {
        let written = self.daemon.read("profiles.json");
        for line in written.split_inclusive('\n').skip(self.lines_taken).filter(|line| line.ends_with('\n')) {
            self.samples.extend(samples_in(&serde_json::from_str(line).unwrap()));
            self.lines_taken += 1;
        }
        &self.samples
    }

    /// All, once it has written out this many requests.
    pub fn samples_of(&mut self, requests: usize) -> &[Received] {
        wait_until("the collector has written all", || !self.samples().is_empty() && self.lines_taken >= requests);
        &self.samples
    }
}

pub struct Prometheus {
    port: u16,
    _daemon: Daemon,
}

impl Prometheus {
    pub fn scraping(address: &str) -> Option<Self> {
        if Command::new("prometheus").arg("--version").output().is_err() {
            return skip("there is no Prometheus; run scripts/setup --tests");
        }
        let job = json!({"job_name": "memsampler", "static_configs": [{"targets": [address]}]});
        let config = json!({"global": {"scrape_interval": "1s"}, "scrape_configs": [job]});
        let arguments = ["--config.file=config.yaml", "--storage.tsdb.path=data", "--web.listen-address=127.0.0.1:0"];
        let (_daemon, port) = Daemon::start(Command::new("prometheus").args(arguments), &config);
        Some(Self { port, _daemon })
    }

    /// The labels and the value of the first result, once there is one.
    #[track_caller]
    pub fn wait_for(&self, query: &str) -> (Value, f64) {
        let url = format!("http://127.0.0.1:{}/api/v1/query", self.port);
        let mut result = Value::Null;
        wait_until(&format!("Prometheus has {query}"), || {
            if let Some(answer) = curl(&url, &["--data-urlencode", &format!("query={query}")]) {
                result = serde_json::from_slice::<Value>(&answer).unwrap()["data"]["result"][0].clone();
            }
            // Each look costs a process.
            std::thread::sleep(std::time::Duration::from_millis(if result.is_null() { 200 } else { 0 }));
            !result.is_null()
        });
        (result["metric"].clone(), result["value"][1].as_str().unwrap().parse().unwrap())
    }
}
