//! What real receivers get from the agent. `userspace/export/tests` has Parca, Pyroscope and receivers that fail.

mod servers;

use std::sync::Arc;

use memsampler_export::{Destination, Protocol, PushSettings, Pusher};
use memsampler_recording::Recording;
use memsampler_recording::schema::Label;
use serde_json::Value;

use crate::support::*;
use servers::{Collector, Received, certificate};

fn sum(samples: &[Received], sample_type: &str, test: impl Fn(&Received) -> bool) -> i64 {
    samples.iter().filter(|one| one.sample_type == sample_type && test(one)).map(|one| one.value).sum()
}

#[test]
fn a_collector_gets_the_totals_and_labels_of_a_recording_once_its_certificate_is_trusted() {
    let folder = tempfile::tempdir().unwrap();
    let certificate = certificate(folder.path());
    let Some(mut collector) = Collector::start(Some(&certificate)) else { return };
    let mut window = Recording::read(&include_bytes!("../recordings/version-1.msrec")[..]).unwrap();
    let known: Value = serde_json::from_str(include_str!("../recordings/version-1.json")).unwrap();
    window.header.labels.extend([Label::new("pod", "web-1"), Label::new("owner", "payments")]);
    let (start, length) = (window.header.wall_clock as i64, window.duration as i64);

    let destinations = vec![Destination::new(Protocol::Otlp, collector.url.parse().unwrap())];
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
