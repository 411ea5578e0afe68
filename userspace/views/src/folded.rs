//! Folded stacks: frames from root to leaf joined by `;`, a space, and a whole number.

use std::collections::BTreeMap;
use std::io::{self, Write};

use crate::escape::printable;
use crate::frames;
use crate::view::View;

pub(crate) fn write(view: &View<'_>, output: &mut dyn Write) -> io::Result<()> {
    let tables = view.tables;
    let names: Vec<String> =
        tables.frames().iter().map(|frame| printable(&frames::name(tables, frame)).replace(';', ":")).collect();
    let mut lines: BTreeMap<String, i64> = BTreeMap::new();
    for row in view.rows(view.metric()).into_iter().filter(|row| row.sum.value > 0) {
        let mut stack: Vec<&str> = tables.frame_ids(row.stack).map(|id| names[id as usize - 1].as_str()).collect();
        let root = view.root_of(&row).map(|root| printable(&root).replace(';', ":"));
        stack.extend(root.as_deref());
        stack.reverse();
        let total = lines.entry(if stack.is_empty() { "[no stack]".to_owned() } else { stack.join(";") }).or_default();
        *total = total.saturating_add(row.sum.value);
    }
    lines.iter().try_for_each(|(stack, value)| writeln!(output, "{stack} {value}"))
}
