//! What the agent tells of a leak: on its page, in its log and metrics, and through its folder.

use serde_json::Value;

use super::*;
use crate::export::servers::{Prometheus, curl};

const RULES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/packaging/prometheus-alerts.yaml");
const DASHBOARD: &str = include_str!("../../../packaging/grafana-dashboard.json");

fn get(url: &str) -> String {
    String::from_utf8(curl(url, &[]).unwrap()).unwrap()
}

fn promtool(arguments: &[&str]) {
    let output = Command::new("promtool").args(arguments).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&[output.stdout, output.stderr].concat()));
}

/// The value of the first series that begins with `start` and has `words` among its labels.
fn metric(page: &str, start: &str, words: &str) -> Option<i64> {
    let line = page.lines().find(|line| line.starts_with(start) && line.contains(words))?;
    Some(line.rsplit(' ').next()?.parse::<f64>().ok()? as i64)
}

#[test]
fn a_leak_takes_the_probes_tops_the_page_is_logged_once_and_shows_in_the_folder() {
    let Some(_machine) = shared() else { return };
    let group = roomy_group();
    let folder = tempfile::tempdir().unwrap();
    let idle = native_in(&group, &["peak"]);
    let options = ["--listen", "0", "--max-probed", "1", "--max-overhead", "50", "--output-dir", text(folder.path())];
    let mut agent = start_agent(&group, &[&options[..], &["--interval", "2s"]].concat());
    let line = agent.wait_for_lines("the address", 1, |line| line.starts_with("listening on "));
    let url = line.rsplit(' ').next().unwrap();
    wait_for_following(&mut agent, &idle);
    let mut leaker = Target::start(&mut group.wrap(&Command::new(compile("steady", "steady", &[]))));
    wait_for_following(&mut agent, &leaker);
    assert!(idle.is_probed() && !leaker.is_probed());
    let pid = leaker.pid();
    assert!(get(url).lines().any(|line| line.trim_start().starts_with(&format!("{pid}  steady"))));

    leaker.send("");
    wait_for_news(&mut agent, &leaker, "native-leak in keep_receipt");
    assert!(!idle.is_probed());
    let [mut page, mut metrics] = [String::new(), String::new()];
    let finding = format!("{{pid=\"{pid}\",comm=\"steady\",service=\"steady\",kind=\"native-leak\"");
    wait_until("the page and the metrics have the leak", || {
        std::thread::sleep(std::time::Duration::from_millis(300));
        page = get(url);
        metrics = get(&format!("{url}/metrics"));
        page.lines().nth(3).unwrap().contains("native-leak in keep_receipt")
            && metric(&metrics, &format!("memsampler_finding_info{finding}"), "culprit=\"keep_receipt\"").is_some()
            && metric(&metrics, "memsampler_process_time_to_limit_seconds", &pid).is_some()
            && metric(&metrics, &format!("memsampler_finding_bytes_per_second{finding}"), "")
                .is_some_and(|rate| (700_000..1_300_000).contains(&rate))
    });
    assert!(page.starts_with("2 followed, 1 growing, 1 with findings"), "{page}");
    assert_eq!(metric(&metrics, "memsampler_agent_probed_processes", ""), Some(1));
    let examples = std::fs::read_to_string(RULES).unwrap() + DASHBOARD;
    for name in regex::Regex::new(r"memsampler_\w+").unwrap().find_iter(&examples) {
        assert!(metrics.contains(&format!("# TYPE {} ", name.as_str())), "there is no {}", name.as_str());
    }
    assert_every_panel_has_data(url);
    wait_until("several more windows", || files_of(folder.path(), &leaker).len() >= 8);
    let log = agent.stop().stderr;
    assert_eq!(log.lines().filter(|line| line.starts_with("finding: ") && line.contains("in keep_receipt")).count(), 1);
    assert_folder_has_one_timeline(folder.path(), &leaker, &idle);
}

#[test]
fn two_scripts_that_leak_objects_both_get_their_holder() {
    let Some(_machine) = shared() else { return };
    let Some(python) = installed("python") else { return };
    let group = roomy_group();
    let mut agent = start_agent(&group, &["--listen", "0", "--malloc", "off", "--interval", "5s"]);
    let start = |holder: &str| {
        let step = format!("{holder}.extend(bytes(400) for _ in range(100)); time.sleep(0.05)");
        let script = format!("import time\n{holder} = []\nprint('ready', flush=True)\nwhile True: {step}");
        Target::start(&mut group.wrap(Command::new(python.join("bin/python3")).args(["-c", &script])))
    };
    for (holder, script) in &["orders", "carts"].map(|holder| (holder, start(holder))) {
        wait_for_news(&mut agent, script, &format!("held by {holder},"));
    }
    agent.stop();
}

/// Asks a real Prometheus what Grafana would, and looks for the labels that each legend and each table names.
fn assert_every_panel_has_data(url: &str) {
    let Some(prometheus) = Prometheus::scraping(url.trim_start_matches("http://")) else { return };
    let dashboard: Value = serde_json::from_str(DASHBOARD).unwrap();
    let placeholder = regex::Regex::new(r"\{\{(\w+)\}\}").unwrap();
    for panel in dashboard["panels"].as_array().unwrap() {
        for query in panel["targets"].as_array().unwrap() {
            let expression = query["expr"].as_str().unwrap().replace("$instance", ".*").replace("$service", "steady");
            let (labels, value) = prometheus.wait_for(&expression);
            assert!(value.is_finite(), "{expression} is {value}");
            let legend = query["legendFormat"].as_str().unwrap_or_default();
            let in_legend = placeholder.captures_iter(legend).map(|found| found.get(1).unwrap().as_str());
            let columns = panel["transformations"][0]["options"]["indexByName"].as_object();
            let in_table = columns.into_iter().flat_map(|columns| columns.keys()).map(String::as_str);
            // Prometheus drops an empty label, and a finding need not have a holder.
            for name in in_legend.chain(in_table).filter(|name| !["Value", "holder"].contains(name)) {
                assert!(labels[name].is_string(), "{expression} has no {name}: {labels}");
            }
        }
    }
}

fn assert_folder_has_one_timeline(folder: &Path, leaker: &Target, idle: &Target) {
    let json = |path: &Path, options: &[&str]| -> Value {
        serde_json::from_str(&report(path, &[&["--format", "json"], options].concat())).unwrap()
    };
    std::fs::write(folder.join("notes.msrec"), "no recording").unwrap();
    let whole = json(folder, &[]);
    assert_eq!([&whole["findings"][0]["kind"], &whole["findings"][0]["culprit"]], ["native-leak", "keep_receipt"]);
    assert_eq!(whole["findings"][0]["pid"].to_string(), leaker.pid());
    assert!(whole["quality"].to_string().contains("notes.msrec"), "{}", whole["quality"]);
    let row = |pid: u32| whole["processes"].as_array().unwrap().iter().find(|row| row["pid"] == pid).unwrap();
    assert_eq!([&whole["verdict"], &row(leaker.process.pid())["verdict"]], ["problem"; 2]);
    assert_ne!(row(idle.process.pid())["verdict"], "problem");

    let one = json(folder, &["--pid", &leaker.pid()]);
    let windows: Vec<Value> = files_of(folder, leaker).iter().map(|path| json(path, &[])).collect();
    let total = |report: &Value, metric: &str| report["totals"][metric].as_i64().unwrap();
    assert_eq!(total(&one, "malloc-total"), windows.iter().map(|window| total(window, "malloc-total")).sum::<i64>());
    for metric in ["malloc-live", "resident"] {
        assert_eq!(total(&one, metric), total(windows.last().unwrap(), metric), "{metric}");
    }
    crate::errors::assert_fails(&memsampler(&["report", text(folder), "--pid", "1"]), 1, "nothing of pid 1");
}

#[test]
fn the_example_alerts_fire_as_they_say() {
    if Command::new("promtool").arg("--version").output().is_err() {
        return skip("there is no promtool; run scripts/setup --tests").unwrap_or_default();
    }
    promtool(&["test", "rules", concat!(env!("CARGO_MANIFEST_DIR"), "/tests/live/agent/alerts.yaml")]);
}
