//! Lays a tree out, and writes the markup.

use std::io::{self, Write};

use memsampler_analysis::printable;
use memsampler_facts::units;

use crate::tree::{Name, Tree};

const ROW: usize = 18;
const MARGIN: usize = 10;
/// In percent. Together these keep the file small enough for a browser.
const NARROWEST: f64 = 0.04;
const DEEPEST: usize = 250;
/// In percent. The script labels the others when a zoom widens them.
const NARROWEST_WITH_A_LABEL: f64 = 1.5;

pub(super) struct Canvas {
    pub(super) title: String,
    pub(super) notes: Vec<String>,
    /// Meanings and colours.
    pub(super) legend: Vec<(&'static str, String)>,
}

fn xml(text: &str) -> String {
    let text = printable(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

impl Canvas {
    /// `appearance` gives a node's amount in words and its colour.
    pub(super) fn draw<T: Copy + Default>(
        mut self,
        tree: &Tree<'_, T>,
        width_of: impl Fn(usize) -> i64,
        appearance: impl Fn(usize, &Name<'_>) -> (String, String),
        output: &mut dyn Write,
    ) -> io::Result<()> {
        let mut boxes = Vec::new();
        let mut rows = 0;
        let mut undrawn = 0usize;
        let mut draw = |node: usize, name: &Name<'_>, row: usize, left: f64, width: f64| {
            rows = rows.max(row + 1);
            let (amount, colour) = appearance(node, name);
            let text = xml(&name.text);
            let top = row * ROW;
            let label = if width >= NARROWEST_WITH_A_LABEL { text.as_str() } else { "" };
            writeln!(
                boxes,
                r#"<svg x="{left:.4}%" y="{top}" width="{width:.4}%" height="{ROW}"><title>{text}&#10;{amount}</title><rect width="100%" height="{ROW}" fill="{colour}"/><text x="3" y="13">{label}</text></svg>"#
            )
        };
        draw(0, &Name { text: "all".to_owned(), frame: None }, 0, 0.0, 100.0)?;
        // Where the next box at each depth begins.
        let mut lefts = vec![0.0];
        tree.walk(|node, depth, name| {
            let left = lefts[depth];
            let width = 100.0 * width_of(node) as f64 / width_of(0).max(1) as f64;
            lefts.truncate(depth);
            lefts.extend([left + width, left]);
            let is_drawn = width >= NARROWEST && depth < DEEPEST;
            undrawn += usize::from(!is_drawn);
            is_drawn.then(|| draw(node, &tree.names[name], depth + 1, left, width)).transpose()?;
            Ok(is_drawn)
        })?;
        if undrawn > 0 {
            let count = units::count(undrawn);
            self.notes.push(format!("Branches that are too narrow or too deep to draw: {count}. --focus widens them."));
        }

        let top = MARGIN + (self.notes.len() + 3) * ROW;
        self.write_head(top + rows * ROW + MARGIN, output)?;
        writeln!(output, r#"<svg id="frames" x="1%" y="{top}" width="98%">"#)?;
        output.write_all(&boxes)?;
        writeln!(output, "</svg>\n<script><![CDATA[\n{}]]></script>\n</svg>", include_str!("zoom.js"))
    }

    fn write_head(&self, height: usize, output: &mut dyn Write) -> io::Result<()> {
        let baseline = |line: usize| MARGIN + (line + 1) * ROW - 4;
        writeln!(output, r#"<?xml version="1.0" encoding="UTF-8"?>"#)?;
        writeln!(
            output,
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="100%" height="{height}" font-family="sans-serif" font-size="12">
<style>#frames rect {{ stroke: #fff }} #frames svg {{ cursor: pointer }} #frames .found rect {{ fill: #f58ae8 }}</style>
<rect width="100%" height="100%" fill="white"/>
<text x="1%" y="{0}" font-size="16" font-weight="bold">{1}</text>
<text id="hint" x="99%" y="{0}" text-anchor="end" fill="dimgray"/>"#,
            baseline(0),
            xml(&self.title)
        )?;
        for (line, note) in (1..).zip(&self.notes) {
            writeln!(output, r##"<text x="1%" y="{}" fill="#444">{}</text>"##, baseline(line), xml(note))?;
        }
        write!(output, r#"<text x="1%" y="{}">"#, baseline(self.notes.len() + 1) + 4)?;
        for (meaning, colour) in &self.legend {
            write!(output, r#"<tspan fill="{colour}" font-size="16">■</tspan> {meaning}&#8195; "#)?;
        }
        writeln!(output, "</text>")
    }
}
