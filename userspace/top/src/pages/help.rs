//! The keys and the marks.

use memsampler_analysis::summary::RATE_WINDOW;
use memsampler_facts::units;
use ratatui::style::{Style, Stylize};
use ratatui::text::Line;

use super::text::{Layout, Lines};

const KEYS: [(&str, &str); 12] = [
    ("Tab, Left, Right", "another metric"),
    ("o", "sort by amount, growth, count or name"),
    ("Up, Down", "select or scroll; also j, k, PgUp, PgDn, Home and End"),
    ("Enter", "the stacks of the selected culprit; Esc goes back"),
    ("f", "all findings, with their holders, stacks and fixes"),
    ("c", "what the heaps hold, by type; Enter shows who holds one"),
    ("a", "all processes, if there are several"),
    ("w", "warnings, and what was lost or estimated"),
    ("p, Space", "pause the screen; the recording goes on"),
    ("s", "save the recording so far, for `memsampler report`"),
    ("Ctrl-Z", "let go of the process and suspend; `fg` goes on"),
    ("q, Ctrl-C", "detach, and print the report"),
];

pub(super) fn help(layout: Layout) -> Lines {
    let window = format!("the average over the last {:.0} s", units::seconds(RATE_WINDOW));
    let marks = [
        (">", "your own code"),
        ("~", "estimated from samples; +/- is the 95% interval"),
        ("candidates", "malloc was watched with gaps, so these may be freed"),
        ("change, trend", "resident bytes since the attach"),
        ("per second", &window),
        ("amount", "only what was acquired since the attach"),
    ];
    let entry = |&(term, meaning): &(&str, &str)| {
        layout.paragraph(format!("  {term:<18}").bold().cyan(), meaning, Style::new(), usize::MAX)
    };
    let mut lines = vec![layout.rule(vec!["keys".bold()])];
    lines.extend(KEYS.iter().flat_map(entry));
    lines.extend([Line::default(), layout.rule(vec!["marks".bold()])]);
    lines.extend(marks.iter().flat_map(entry));
    lines
}
