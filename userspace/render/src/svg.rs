//! A flame graph in one SVG file, with the root at the top. It reads without its script, which adds zoom and search.

mod canvas;

use std::io::{self, Write};

use memsampler_analysis::diff::Change;
use memsampler_analysis::frames::{self, Role};
use memsampler_analysis::{Diff, View, descriptions, metric_name, metrics};
use memsampler_facts::FrameKind;
use memsampler_recording::Tables;
use memsampler_recording::schema::Frame;

use crate::tree::{Leaf, Name, Tree};
use canvas::Canvas;

/// The names and colours of the roles.
const ROLES: [(&str, &str); 6] = [
    ("your managed code", "#f9a65a"),
    ("your native code", "#f5d565"),
    ("framework", "#9fd5b3"),
    ("runtime and libraries", "#a9c4e6"),
    ("kernel", "#cdb3e3"),
    ("notes", GREY),
];
const GREY: &str = "#dcdcdc";

fn colour_of(tables: &Tables, frame: &Frame) -> &'static str {
    let role = match frame.kind() {
        FrameKind::Data if frames::is_own_data(frame) => Role::OwnManaged,
        FrameKind::Data => Role::Framework,
        _ => frames::role(tables, frame),
    };
    let index = match role {
        Role::OwnManaged => 0,
        Role::OwnNative => 1,
        Role::Framework => 2,
        Role::System => 3,
        Role::Kernel => 4,
        Role::Note => 5,
    };
    ROLES[index].1
}

pub(crate) fn write(view: &View<'_>, output: &mut dyn Write) -> io::Result<()> {
    let metric = view.metric();
    let tree = Tree::of(view);
    let total = metrics::amount(metric, view.total(metric));
    let canvas = Canvas {
        title: format!("{}: {total} {}", metric_name(metric), view.meaning(metric)),
        notes: [descriptions::subject(view)].into_iter().chain(view.stack_warnings()).collect(),
        legend: ROLES.map(|(name, colour)| (name, colour.to_owned())).into(),
    };
    let totals = tree.totals();
    let appearance = |node: usize, name: &Name<'_>| {
        let share = 100.0 * totals[node] as f64 / totals[0].max(1) as f64;
        let colour = name.frame.map_or(GREY, |frame| colour_of(view.tables, frame));
        (format!("{}, {share:.1}%", metrics::quantity(metric, totals[node])), colour.to_owned())
    };
    canvas.draw(&tree, |node| totals[node], appearance, output)
}

/// Red for growth and blue for shrinking, from faint at 0 to full at 1 and -1.
fn shade(strength: f64) -> String {
    let lightness = 90.0 - 26.0 * strength.abs().min(1.0).sqrt();
    format!("hsl({},85%,{lightness:.0}%)", if strength > 0.0 { 4 } else { 214 })
}

/// A stack is as wide as the larger of its two values, so that one which has gone still shows.
pub(crate) fn write_diff(diff: &Diff<'_>, output: &mut dyn Write) -> io::Result<()> {
    let metric = diff.metric();
    let comparison = diff.compare(metric);
    let leaves = comparison.pairs.iter().map(|pair| {
        let width = pair.change.before.max(pair.change.after);
        Leaf { root: comparison.root_of(pair), stack: pair.stack, value: (width, pair.change) }
    });
    let add = |one: (i64, Change), other: (i64, Change)| (one.0.saturating_add(other.0), one.1.plus(other.1));
    let tree = Tree::new(&comparison.tables, leaves.collect(), add);
    let sides = [("before", &diff.before), ("after", &diff.after)];
    let sides = sides.map(|(side, view)| format!("{side}: {}", descriptions::subject(view)));
    let canvas = Canvas {
        title: format!("{}: {}", metric_name(metric), comparison.describe(comparison.total())),
        notes: [comparison.headline()].into_iter().chain(sides).chain(diff.notes(metric)).collect(),
        legend: vec![("grew", shade(1.0)), ("shrank", shade(-1.0)), ("the same, or within noise", GREY.to_owned())],
    };
    let totals = tree.totals();
    let real = totals.iter().filter(|(_, change)| comparison.is_real(*change));
    let largest = real.map(|(_, change)| change.delta().unsigned_abs()).max().unwrap_or(1);
    let appearance = |node: usize, _: &Name<'_>| {
        let change = totals[node].1;
        let colour = comparison.is_real(change).then(|| shade(change.delta() as f64 / largest as f64));
        (comparison.describe(change), colour.unwrap_or(GREY.to_owned()))
    };
    canvas.draw(&tree, |node| totals[node].0, appearance, output)
}
