//! Folded stacks: frames from root to leaf joined by `;`, a space, and a whole number.

use std::io::{self, Write};

use memsampler_analysis::{Diff, View};

use crate::tree::{Leaf, Tree};

pub(crate) fn write(view: &View<'_>, output: &mut dyn Write) -> io::Result<()> {
    write_tree(&Tree::of(view), output)
}

/// The number is the change, which may be negative.
pub(crate) fn write_diff(diff: &Diff<'_>, output: &mut dyn Write) -> io::Result<()> {
    let comparison = diff.compare(diff.metric());
    let pairs = comparison.without_noise();
    let leaves =
        pairs.iter().map(|pair| Leaf { root: comparison.root_of(pair), stack: pair.stack, value: pair.change.delta() });
    write_tree(&Tree::new(&comparison.tables, leaves.collect(), i64::saturating_add), output)
}

fn write_tree(tree: &Tree<'_, i64>, output: &mut dyn Write) -> io::Result<()> {
    let steps: Vec<String> = tree.names.iter().map(|name| format!(";{}", name.text.replace(';', ":"))).collect();
    tree.for_each_stack(
        |line, name| line.push_str(&steps[name]),
        |line, value| writeln!(output, "{} {value}", &line[1..]),
    )
}
