//! The HTML report, in a real browser. The scripts in `web/test` use the page, and compare it with other formats.

mod made_up;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use crate::support::*;
use made_up::MadeUp;

const WEB: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/web");

/// The folder of the npm packages, which are installed first if need be.
pub fn node_modules() -> &'static Path {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
        let is_installed = Command::new(format!("{WEB}/install")).status().unwrap().success();
        assert!(is_installed, "npm could not install the packages; run scripts/test");
        Path::new(WEB).join("node_modules")
    });
    &FOLDER
}

pub fn in_browser(script: &str, arguments: &[impl AsRef<OsStr>]) {
    let mut node = Command::new("node");
    node.current_dir(node_modules()).arg(format!("{WEB}/test/{script}.js")).args(arguments);
    let output = node.env("MEMSAMPLER", MEMSAMPLER).output().expect("node is installed; run scripts/test");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

fn with_made_up(script: &str, recordings: &[MadeUp]) {
    let _machine = shared();
    let folder = tempfile::tempdir().unwrap();
    let files = recordings.iter().enumerate().map(|(index, recording)| {
        let path = folder.path().join(format!("{index}.msrec"));
        std::fs::write(&path, recording.bytes()).unwrap();
        path
    });
    in_browser(script, &files.collect::<Vec<_>>());
}

#[test]
fn a_real_recording_is_explored_by_pointer_and_keyboard() {
    let Some(_machine) = shared() else { return };
    let Some(version) = runtimes().next() else { return };
    let group = TestCgroup::with_limit(400 * MIB);
    let target = Target::start(&mut group.wrap(&dotnet_command(version, "Leaks.Steady")));
    let run = Sampler::attach(&target, &["--malloc", "probe", "--duration", "8"]).wait();
    let now = run.path().with_file_name("now.html");
    std::fs::write(&now, memsampler(&["explain", "--pid", &target.pid(), "--format", "html"]).stdout).unwrap();
    drop(target);
    in_browser("explore", &[run.path(), now]);
}

#[test]
fn every_range_of_every_metric_has_the_total_of_the_folded_output() {
    let short = MadeUp::of_seconds(40);
    with_made_up("ranges", &[short, MadeUp::of_seconds(4100), MadeUp { census_period: 10, ..short }]);
}

#[test]
fn the_command_that_the_page_offers_gives_its_numbers() {
    with_made_up("same", &[MadeUp { census_period: 7, ..MadeUp::of_seconds(40) }]);
}

#[test]
fn findings_lead_to_their_stacks_and_holders() {
    with_made_up("evidence", &[]);
}

#[test]
fn the_view_is_in_the_address_and_a_bad_link_or_file_does_no_harm() {
    with_made_up("address", &[]);
}

#[test]
fn hostile_names_stay_text_and_every_kind_of_recording_shows() {
    let whole = MadeUp::of_seconds(40);
    let converted = MadeUp { has_ledgers: false, ..whole };
    let without_gcs = MadeUp { has_collections: false, ..converted };
    let looked_at = MadeUp { has_looks: true, ..whole };
    with_made_up("kinds", &[whole, looked_at, converted, without_gcs, MadeUp { is_snapshot: true, ..without_gcs }]);
}

#[test]
fn a_diff_shows_what_grew_and_greys_out_noise() {
    with_made_up("diff", &[MadeUp::of_seconds(40), MadeUp { seed: 2, leak: 3 * MIB, ..MadeUp::of_seconds(40) }]);
}
