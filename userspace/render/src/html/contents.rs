//! What the heaps hold, for the treemap.

use memsampler_analysis::summary::{HolderRow, Inventory, PathRow, TypeRow};
use memsampler_facts::contents::Root;
use memsampler_facts::units;
use serde_json::{Value, json};

/// `number_stack` gives a stack of the look's recording its number on the page.
pub(super) fn contents(inventory: &Inventory, mut number_stack: impl FnMut(u32) -> u32) -> Value {
    let mut path = |path: &PathRow| {
        json!({
            "steps": path.steps,
            "fate": path.fate(),
            "isLost": path.root == Root::Lost,
            "bytes": path.amount.bytes,
            "blocks": path.amount.blocks,
            "change": path.change,
            "holder": path.holder,
            "origin": path.origin.as_ref().map(|one| json!({"place": one.place, "stack": number_stack(one.stack)})),
        })
    };
    let of_type = |row: &TypeRow| json!({"owner": row.owner, "name": row.name, "paths": row.paths.iter().map(&mut path).collect::<Vec<_>>()});
    let holder = |row: &HolderRow| json!({"steps": row.steps, "bytes": row.amount.bytes, "blocks": row.amount.blocks, "change": row.change});
    json!({
        "time": units::seconds(inventory.time),
        "bytes": inventory.bytes,
        "lost": inventory.lost,
        "garbage": inventory.garbage,
        "unread": inventory.unread,
        "change": inventory.change,
        "notes": inventory.notes,
        "types": inventory.types.iter().map(of_type).collect::<Vec<_>>(),
        "holders": inventory.holders.iter().map(holder).collect::<Vec<_>>(),
    })
}
