//! Gives paths to the objects that no root leads to, and to the blocks that only they hold.

use memsampler_heapgraph::{Bits, Kind, Nodes, Search, Step};

fn objects(nodes: &Nodes) -> impl Iterator<Item = u32> {
    (0..nodes.count()).filter(|&node| nodes.shape(node).kind != Kind::Block)
}

/// Who holds whom among the dead does not matter. What no finalizer can reach gets the root `abandoned`.
pub(crate) fn claim_garbage(
    nodes: &Nodes,
    search: &mut Search<'_>,
    without_finalizer: &Bits,
    [root, abandoned]: [Step; 2],
) {
    let may_free = |node: &u32| !without_finalizer.contains(nodes.shape(*node).type_number);
    objects(nodes).filter(may_free).for_each(|node| search.add_root(root, node));
    search.spread_fully();
    objects(nodes).for_each(|node| search.add_root(abandoned, node));
    search.spread_fully();
}

/// These may be alive, so their paths start as high as they can: at the objects that nothing points to, and then at
/// any that is left, which lies in a cycle or below one.
pub(crate) fn claim_unrooted(nodes: &Nodes, search: &mut Search<'_>, root: Step) {
    let mut is_held = Bits::default();
    for edge in objects(nodes).filter(|&node| !search.has_reached(node)).flat_map(|node| nodes.edges(node)) {
        is_held.insert(edge.node());
    }
    objects(nodes).filter(|&node| !is_held.contains(node)).for_each(|node| search.add_root(root, node));
    search.spread_fully();
    for node in objects(nodes) {
        search.add_root(root, node);
        search.spread_fully();
    }
}
