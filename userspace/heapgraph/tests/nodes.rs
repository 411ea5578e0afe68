//! Finds nodes as a plain search would, and follows edges in the order that keeps a path telling.

use memsampler_heapgraph::{Builder, Edge, Kind, Nodes, Root, Search, Shape, Step, TypeRole};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const MANAGED: u32 = 0;
const OWN: u32 = 1;
const OTHER_OWN: u32 = 2;
const DESCRIBED: u32 = 3;
const FOREIGN: u32 = 4;
const FIRST: Step = Step::Root(Root::Static(0));
const SECOND: Step = Step::Root(Root::Other);

/// Nodes of these types, with edges that are weak if they say so.
fn graph(types: &[u32], edges: &[(u32, u32, bool)]) -> Nodes {
    let mut builder = Builder::within(u64::MAX);
    for (&type_number, place) in types.iter().zip(1..) {
        let kind = if type_number == DESCRIBED { Kind::Block } else { Kind::Object };
        builder.add(64 * place, Shape { type_number, size: 64, kind }, &[]);
    }
    let mut nodes = builder.finish();
    edges.iter().for_each(|&(from, to, is_weak)| nodes.add_edges(from, &[Edge::new(to, is_weak)]));
    nodes
}

/// The last node's path, when the first node is a root, and then each of `later`.
fn last_path(nodes: &Nodes, later: &[u32], max_paths: usize) -> Vec<Step> {
    let role = |number| TypeRole {
        is_own: [OWN, OTHER_OWN].contains(&number),
        is_managed: number < DESCRIBED,
        is_description: number >= DESCRIBED,
    };
    let roles: Vec<_> = (0..=FOREIGN).map(role).collect();
    let mut search = Search::new(nodes, &roles, Some(FOREIGN), max_paths);
    search.add_root(FIRST, 0);
    search.spread();
    later.iter().for_each(|&node| search.add_root(SECOND, node));
    search.spread_fully();
    let (paths, path_of) = search.finish();
    let at = |number: u32| paths.get(number.checked_sub(1)? as usize);
    let steps: Vec<_> = std::iter::successors(at(path_of[path_of.len() - 1]), |path| at(path.parent)).collect();
    steps.iter().rev().map(|path| path.step).collect()
}

fn chain(types: &[u32]) -> Nodes {
    graph(types, &Vec::from_iter((1..types.len() as u32).map(|node| (node - 1, node, false))))
}

#[test]
fn blocks_below_an_object_are_one_step_unless_another_root_holds_them() {
    let nodes = chain(&[OWN, DESCRIBED, DESCRIBED]);
    assert_eq!(last_path(&nodes, &[], 100), [FIRST, Step::Type(OWN), Step::Type(FOREIGN)]);
    assert_eq!(last_path(&nodes, &[2], 100), [SECOND, Step::Type(DESCRIBED)]);
}

#[test]
fn a_weak_edge_takes_only_what_no_strong_one_does() {
    let nodes = graph(&[DESCRIBED; 3], &[(0, 2, true), (1, 2, false)]);
    assert_eq!(last_path(&nodes, &[1], 100)[0], SECOND);
    assert_eq!(last_path(&nodes, &[], 100)[0], FIRST);
}

#[test]
fn neither_folding_nor_a_lack_of_paths_drops_the_applications_steps() {
    let nodes = chain(&[MANAGED, OWN, MANAGED, OTHER_OWN, MANAGED]);
    for max_paths in [4, 100] {
        let path = last_path(&nodes, &[], max_paths);
        assert!(path.contains(&Step::Type(OWN)) && path.contains(&Step::Type(OTHER_OWN)), "{path:?}");
    }
}

#[test]
fn a_container_and_its_entries_have_their_steps_when_small_objects_have_used_up_the_paths() {
    // Three small branches come first, and then a container with 100 entries.
    let types = [&[OWN, DESCRIBED, OTHER_OWN, OWN, MANAGED][..], &[OTHER_OWN; 100]].concat();
    let edges = Vec::from_iter((1..5).map(|node| (0, node, false)).chain((5..105).map(|node| (4, node, false))));
    let path = last_path(&graph(&types, &edges), &[], 4);
    assert_eq!(path, [FIRST, Step::Type(OWN), Step::Type(MANAGED), Step::Type(OTHER_OWN)]);
}

#[test]
fn the_entries_of_a_table_that_has_moved_stay_with_its_container() {
    let object = |type_number| Shape { type_number, size: 64, kind: Kind::Object };
    let mut builder = Builder::within(u64::MAX);
    builder.add(64, object(MANAGED), &[4096]);
    builder.add(128, object(OWN), &[]);
    builder.adopt_block(4096, MANAGED, &[128]);
    assert_eq!(last_path(&builder.finish(), &[], 100), [FIRST, Step::Type(MANAGED), Step::Type(OWN)]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    /// The nodes come in any order, and may overlap, as those of a torn heap do.
    #[test]
    fn an_address_is_in_the_last_node_that_starts_at_or_below_it(
        added in prop::collection::vec((0..100_000u64, prop_oneof![1..100u64, 1..200_000u64]), 1..40),
        addresses in prop::collection::vec(0..1_000_000u64, 50),
    ) {
        let mut builder = Builder::within(u64::MAX);
        for &(granule, size) in &added {
            builder.add(8 * granule, Shape { type_number: 0, size, kind: Kind::Block }, &addresses);
        }
        let nodes = builder.finish();
        for address in addresses.iter().copied().chain(added.iter().map(|&(granule, _)| 8 * granule)) {
            let below = added.iter().rev().filter(|&&(granule, _)| 8 * granule <= address).max_by_key(|node| node.0);
            let expected = below.filter(|&&(granule, size)| address < 8 * granule + size).map(|node| 8 * node.0);
            prop_assert_eq!(nodes.find(address).map(|node| node.address), expected);
        }
    }
}
