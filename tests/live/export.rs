//! What real receivers get from the agent. `userspace/export/tests` has Parca, Pyroscope and receivers that fail.

pub mod servers;

use std::process::Command;
use std::sync::Arc;

use memsampler_export::{Destination, Protocol, PushSettings, Pusher};
use memsampler_recording::Recording;
use memsampler_recording::schema::Label;
use serde_json::Value;

use crate::agent::{start_agent, wait_for_following};
use crate::dotnet::CHECKOUT;
use crate::support::*;
use servers::{Collector, Prometheus, Received, certificate, curl};

fn sum(samples: &[Received], sample_type: &str, test: impl Fn(&Received) -> bool) -> i64 {
    samples.iter().filter(|one| one.sample_type == sample_type && test(one)).map(|one| one.value).sum()
}

#[test]
fn a_collector_gets_the_totals_and_labels_of_a_recording_once_its_certificate_is_trusted() {
    push_a_recording_with_tls(Protocol::Otlp);
}

#[test]
fn a_collector_gets_the_same_by_grpc() {
    push_a_recording_with_tls(Protocol::OtlpGrpc);
}

fn push_a_recording_with_tls(protocol: Protocol) {
    let folder = tempfile::tempdir().unwrap();
    let certificate = certificate(folder.path());
    let Some(mut collector) = Collector::start(protocol, Some(&certificate)) else { return };
    let mut window = Recording::read(&include_bytes!("../recordings/version-1.msrec")[..]).unwrap();
    let known: Value = serde_json::from_str(include_str!("../recordings/version-1.json")).unwrap();
    window.header.labels.extend([Label::new("pod", "web-1"), Label::new("owner", "payments")]);
    let start = window.header.wall_clock as i64;
    let length = window.duration as i64;

    let destinations = vec![Destination::new(protocol, collector.url.parse().unwrap())];
    let mut settings = PushSettings { destinations, spool_dir: folder.path().join("spool"), ..PushSettings::default() };
    let pusher = Pusher::new(Arc::new(|line| println!("{line}")));
    pusher.configure(&settings).unwrap();
    pusher.submit(window.into());
    wait_until("the certificate is refused", || pusher.counters()[0].to_string().contains("invalid peer certificate"));
    settings.destinations[0].ca_file = Some(certificate);
    pusher.configure(&settings).unwrap();
    wait_until("the snapshot and both deltas are sent", || pusher.counters()[0].sent == 3);

    let samples = collector.samples_of(3);
    for (sample_type, metric, times) in [
        ("reserved", "reserved", (start + length, 0)),
        ("committed", "committed", (start + length, 0)),
        ("resident", "resident", (start + length, 0)),
        ("inuse_space", "malloc-live", (start + length, 0)),
        ("alloc_space", "malloc-total", (start, length)),
    ] {
        assert_eq!(
            sum(samples, sample_type, |one| (one.time, one.duration) == times),
            known[format!("/totals/{metric}")]
        );
    }
    for (key, value) in [("service.name", "shop"), ("k8s.pod.name", "web-1"), ("owner", "payments")] {
        assert!(samples.iter().all(|one| one.resource[key] == value && !one.attributes.contains_key(key)), "{key}");
    }
    assert!(
        sum(samples, "resident", |one| one.attributes.get("exported_owner").is_some_and(|one| one == "gc-heap")) > 0
    );
    let compressing = sum(samples, "inuse_space", |one| one.stack.contains(&"Shop.Cart.CompressInvoice()".into()));
    assert!(compressing * 2 > sum(samples, "inuse_space", |_| true));
}

/// Has a process leak 1 MB twice, and checks what the collector gets of that. Gives the agent's log.
fn leak_twice(mut agent: Sampler, group: &TestCgroup, collector: &mut Collector) -> String {
    const LEAKED: i64 = 1_000_000;
    let mut target = Target::start(&mut group.wrap(Command::new(Target::program()).arg("peak")));
    wait_for_following(&mut agent, &target);
    let is_leak = |one: &Received| one.stack.iter().any(|frame| frame == "holds_after_peak");
    for leaked in [LEAKED, 2 * LEAKED] {
        target.request();
        wait_until("a snapshot has the leak, and the deltas add up to it", || {
            let samples = collector.samples();
            let latest = samples.iter().filter(|one| one.duration == 0).map(|one| one.time).max();
            let held = sum(samples, "inuse_space", |one| is_leak(one) && Some(one.time) == latest);
            held == leaked && sum(samples, "alloc_space", is_leak) == leaked
        });
    }
    let log = agent.stop().stderr;
    let sent = log.split_once(": sent ").and_then(|(_, rest)| rest.split(' ').next()?.parse().ok());
    let samples = collector.samples_of(sent.expect(&log));
    assert_eq!((sum(samples, "alloc_space", is_leak), sum(samples, "alloc_objects", is_leak)), (2 * LEAKED, 200));
    let name = group.path().file_name().unwrap().to_str().unwrap();
    for Received { resource, .. } in samples.iter().filter(|one| is_leak(one)) {
        assert_eq!(resource["process.pid"], target.pid());
        assert_eq!([&resource["service.name"], &resource["zone"]], ["workloads", "b"]);
        assert!(resource["process.linux.cgroup"].ends_with(name) && !resource["host.name"].is_empty());
    }
    assert!(samples.iter().filter(|one| is_leak(one)).all(|one| one.attributes.contains_key("thread")));
    log
}

#[test]
fn the_agents_deltas_add_up_to_its_snapshots_while_other_receivers_fail() {
    let Some(_machine) = shared() else { return };
    let Some(mut collector) = Collector::start(Protocol::Otlp, None) else { return };
    let group = TestCgroup::with_limit(4096 * MIB);
    let spool = tempfile::tempdir().unwrap();
    // The collector has no route for Parca, and this socket never answers.
    let mute = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let mute = format!("http://ada:SECRET@{}", mute.local_addr().unwrap());
    let receivers = ["--otlp", &collector.url, "--parca", &collector.url, "--pyroscope", &mute];
    let rest = ["--label", "zone=b", "--header", "X-Key: SECRET", "--spool-dir", spool.path().to_str().unwrap()];
    let log = leak_twice(start_agent(&group, &[EXACT, &receivers, &rest].concat()), &group, &mut collector);
    assert!(log.contains("404 Not Found; check the URL") && !log.contains("SECRET"), "{log}");
    for protocol in ["parca", "pyroscope"] {
        assert!(log.lines().any(|line| line.starts_with(protocol) && line.contains("waiting in the spool")), "{log}");
    }
}

#[test]
fn the_agents_deltas_add_up_by_grpc_and_a_port_for_http_is_told_apart() {
    let Some(_machine) = shared() else { return };
    let Some(mut grpc) = Collector::start(Protocol::OtlpGrpc, None) else { return };
    let Some(http) = Collector::start(Protocol::Otlp, None) else { return };
    let group = TestCgroup::with_limit(4096 * MIB);
    let spool = tempfile::tempdir().unwrap();
    let receivers = ["--otlp-grpc", &grpc.url, "--otlp-grpc", &http.url];
    let rest = ["--label", "zone=b", "--spool-dir", spool.path().to_str().unwrap()];
    let log = leak_twice(start_agent(&group, &[EXACT, &receivers, &rest].concat()), &group, &mut grpc);
    assert!(log.contains("that this is its gRPC port"), "{log}");
}

#[test]
fn with_a_full_disk_the_agent_says_so_and_goes_on_sending() {
    let Some(_machine) = shared() else { return };
    let group = TestCgroup::with_limit(4096 * MIB);
    let folder = tempfile::tempdir().unwrap();
    let certificate = certificate(folder.path());
    let spool = folder.path().join("spool");
    let Some(mut collector) = Collector::start(Protocol::Otlp, Some(&certificate)) else { return };
    let fill = r#"mkdir "$0" && mount -t tmpfs -o size=4k full "$0" && echo >"$0"/filler && exec "$@""#;
    let mut command = Command::new("unshare");
    command.args(["--mount", "sh", "-c", fill]).arg(&spool).args([MEMSAMPLER, "agent", "--cgroup"]).arg(group.path());
    command.args(["--min-age", "0", "--interval", "1s", "--label", "zone=b", "--otlp", &collector.url]).args(EXACT);
    let agent = Sampler::start(command.arg("--spool-dir").arg(&spool).env("SSL_CERT_FILE", certificate));
    let log = leak_twice(agent, &group, &mut collector);
    assert_eq!(log.matches("No space left on device").count(), 1, "{log}");
}

#[test]
fn prometheus_scrapes_the_ledger_and_a_leak_and_the_profile_names_it() {
    let Some(_machine) = shared() else { return };
    let Some(version) = runtimes().last() else { return };
    let group = TestCgroup::with_limit(4096 * MIB);
    let target = Target::start(&mut group.wrap(&dotnet_command(version, "Leaks.Steady")));
    let mut agent = start_agent(&group, &["--listen", "0", "--label", "note=a\"b\\c"]);
    let line = agent.wait_for_lines("the address", 1, |line| line.starts_with("listening on http://127.0.0.1:"));
    let url = line.rsplit(' ').next().unwrap();
    let pid = target.pid();
    let Some(prometheus) = Prometheus::scraping(url.trim_start_matches("http://")) else { return };

    let leak = format!("(memsampler_finding_bytes{{kind='native-leak',pid='{pid}'}} > {MIB})");
    let (labels, _) = prometheus.wait_for(&format!("{leak} * on (pid) group_left (note) memsampler_process_info"));
    assert_eq!([&labels["service"], &labels["note"]], ["Shop", "a\"b\\c"]);
    prometheus
        .wait_for("abs(sum by (pid) (memsampler_resident_bytes) / on (pid) memsampler_process_rss_bytes - 1) < 0.05");
    assert_eq!(prometheus.wait_for("memsampler_process_cgroup_limit_bytes").1, (4096 * MIB) as f64);
    assert_eq!(prometheus.wait_for("memsampler_agent_processes").1, 1.0);
    assert!(prometheus.wait_for("process_cpu_seconds_total * process_resident_memory_bytes").1 > 0.0);

    assert_eq!(curl(&format!("{url}/healthz"), &[]).unwrap(), b"ok\n");
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, curl(&format!("{url}/metrics"), &[]).unwrap()).unwrap();
    let lint = Command::new("promtool").args(["check", "metrics"]).stdin(file.reopen().unwrap()).output().unwrap();
    assert!(lint.status.success(), "{lint:?}");
    std::fs::write(&file, curl(&format!("{url}/debug/pprof/{pid}/heap"), &[]).unwrap()).unwrap();
    let profile = Folded::of(file.path(), &[]);
    assert!(profile.sum(CHECKOUT) * 2 > profile.total(), "{profile:?}");
    agent.stop();
}
