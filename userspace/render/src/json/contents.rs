//! What the heaps hold, and who holds it.

use std::collections::HashMap;

use memsampler_analysis::contents::{self, Holder, TypeSum};
use memsampler_analysis::{Diff, View, frames};
use memsampler_facts::contents::{Content, Contents, Root};
use memsampler_facts::units;
use serde_json::{Value, json};

use super::values::joined;

/// A look keeps a few thousand rows, and the recording has them all.
const MAX_ROWS: usize = 1000;
const MAX_SUMS: usize = 50;

fn root_name(root: Root) -> &'static str {
    match root {
        Root::Unknown => "unknown",
        Root::Global => "global",
        Root::PinnedHandle => "pinned-handle",
        Root::Handle => "handle",
        Root::Thread => "thread",
        Root::Runtime => "runtime",
        Root::FinalizerQueue => "finalizer-queue",
        Root::Garbage => "garbage",
        Root::Lost => "lost",
    }
}

/// The fields `contents`, `holders` and `look`, which are null without a look.
pub(super) fn fields(view: &View<'_>) -> Value {
    let Some(look) = view.contents() else { return json!({"contents": null, "holders": null, "look": null}) };
    let all = contents::entries(look);
    let holder = |holder: &Holder<'_>| {
        json!({
            "root": root_name(holder.root),
            "holder": holder.path,
            "retained": holder.retained.bytes,
            "blocks": holder.retained.blocks,
        })
    };
    json!({
        "contents": rows(view, look, MAX_ROWS),
        "holders": contents::by_holder(&all).iter().take(MAX_SUMS).map(holder).collect::<Vec<_>>(),
        "look": {
            "seconds": units::seconds(look.time),
            "duration_seconds": units::seconds(look.duration),
            "bytes": contents::total(&all).bytes,
            "lost": look.knows_lost.then(|| contents::total_of(&all, Root::Lost).bytes),
            "garbage": look.knows_garbage.then(|| contents::total_of(&all, Root::Garbage).bytes),
            "unread": look.unread,
            "cut_short": look.is_cut_short,
            "rows_omitted": look.rows.len().saturating_sub(MAX_ROWS),
            "notes": look.notes,
            "changes": view.two_looks().map(|(first, last)| changes(first, last)),
        },
    })
}

/// The first rows of the last look, if there is one.
pub(super) fn largest(view: &View<'_>, limit: usize) -> Option<Vec<Value>> {
    view.contents().map(|look| rows(view, look, limit))
}

fn rows(view: &View<'_>, look: &Contents, limit: usize) -> Vec<Value> {
    fn key(row: &Content) -> (i32, &str, i32, &[String]) {
        (row.owner, &row.type_name, row.root, &row.holder)
    }
    let retained = contents::retained_by_path(look);
    let changes = view.two_looks().map(|(first, last)| contents::changes(first, last)).unwrap_or_default();
    let changes: HashMap<_, _> = changes.iter().map(|entry| (key(entry.row), entry.amount)).collect();
    let describe = |row: &Content| {
        let stack = view.inferred_stack(row);
        let fields = json!({
            "owner": row.owner().name(),
            "type": row.type_name,
            "bytes": row.bytes,
            "blocks": row.blocks,
            "unreachable": row.unreachable(),
            "root": root_name(row.root()),
            "holder": row.holder,
            "retained": retained.get(&row.holder[..]),
            "stack": stack.map(|stack| frames::names(view.tables, stack)).unwrap_or_default(),
            "stack_inferred": stack.is_some(),
        });
        let change =
            changes.get(&key(row)).map(|change| json!({"bytes_change": change.bytes, "blocks_change": change.blocks}));
        joined(fields, change.unwrap_or_default())
    };
    look.rows.iter().take(limit).map(describe).collect()
}

/// What changed between the last looks of two recordings, if both are whole.
pub(super) fn diff(diff: &Diff<'_>) -> Option<Value> {
    let (before, after) = diff.before.contents().zip(diff.after.contents())?;
    (!before.is_cut_short && !after.is_cut_short).then(|| changes(before, after))
}

fn changes(before: &Contents, after: &Contents) -> Value {
    let mut changes = contents::changes(before, after);
    changes.retain(|entry| entry.amount.bytes != 0 && entry.row.root() != Root::Garbage);
    let of_type = |sum: &TypeSum<'_>| {
        json!({
            "owner": sum.owner.name(),
            "type": sum.name,
            "bytes_change": sum.amount.bytes,
            "blocks_change": sum.amount.blocks,
            "lost_change": contents::total_of(&sum.entries, Root::Lost).bytes,
        })
    };
    let of_holder = |holder: &Holder<'_>| json!({"root": root_name(holder.root), "holder": holder.path, "bytes_change": holder.retained.bytes});
    json!({
        "bytes_change": contents::total(&changes).bytes,
        "types": both_ends(&contents::by_type(&changes)).map(of_type).collect::<Vec<_>>(),
        "holders": both_ends(&contents::by_holder(&changes)).map(of_holder).collect::<Vec<_>>(),
    })
}

/// The largest growths and the largest falls.
fn both_ends<T>(sorted: &[T]) -> impl Iterator<Item = &T> {
    let (first, rest) = sorted.split_at(MAX_SUMS.min(sorted.len()));
    first.iter().chain(&rest[rest.len().saturating_sub(MAX_SUMS)..])
}
