//! Compares the analysis with a model that keeps every object's whole path, and checks the shapes that must fold.

use std::collections::{BTreeMap, BTreeSet};

use memsampler_heapgraph::{Description, Generation, Graph, Retention, Root, Step, Tally, Type};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const ROOMY: usize = 1 << 16;
const ROOTS: [Root; 6] =
    [Root::Static(0), Root::Static(1), Root::Static(2), Root::Handle, Root::Stack, Root::FinalizerQueue];
const FIRST: Step = Step::Root(Root::Static(0));

/// Objects refer to each other by their place in `objects`. A place past the end is a dangling reference.
#[derive(Debug, Clone, Default)]
struct Heap {
    objects: Vec<(u32, Vec<usize>)>,
    roots: Vec<(Root, usize)>,
    dependents: Vec<(usize, usize)>,
}

fn size(object: usize) -> u64 {
    24 + 8 * (object as u64 % 7)
}

impl Heap {
    /// One object after another from a static field, of these types.
    fn chain(types: impl IntoIterator<Item = u32>) -> Self {
        let objects = types.into_iter().zip(1..).map(|(number, next)| (number, vec![next])).collect();
        Self { objects, roots: vec![(Root::Static(0), 0)], ..Self::default() }
    }

    /// An odd `stride` gives each object another address.
    fn analyse(&self, stride: u32, has_garbage: bool, max_paths: usize) -> Retention {
        let address = |object: usize| (1 + u64::from((object as u32).wrapping_mul(stride))) * 72;
        let mut graph = Graph::default();
        for (object, (type_number, references)) in self.objects.iter().enumerate() {
            graph.add_object(address(object), size(object), *type_number, references.len() as u64);
            references.iter().for_each(|&target| graph.add_reference(address(target)));
        }
        self.roots.iter().for_each(|&(root, target)| graph.add_root(root, address(target)));
        self.dependents.iter().for_each(|&(key, value)| graph.add_dependent(address(key), address(value)));
        assert!(graph.is_balanced() && !graph.is_full());
        graph.retention(Description {
            types: (0..200).map(|number| Type { name: format!("{number:03}"), is_finalizable: false }).collect(),
            fields: ["a", "b", "c"].map(String::from).to_vec(),
            generation: &|address| Generation::ALL.get(address as usize / 8 % 6).copied(),
            unreached: (!has_garbage).then_some(Step::Unrooted),
            max_paths,
        })
    }

    /// Each object's whole path, found level by level for one kind of root after another.
    fn whole_paths(&self) -> BTreeMap<usize, Vec<Step>> {
        let mut found = BTreeMap::new();
        let mut roots: Vec<_> = self.roots.iter().filter(|root| root.1 < self.objects.len()).collect();
        roots.sort_by_key(|&&(root, object)| (root, self.objects[object].0));
        for kind in [&ROOTS[..3], &ROOTS[3..4], &ROOTS[4..5], &ROOTS[5..]] {
            let of_kind = roots.iter().filter(|root| kind.contains(&root.0));
            let mut level: Vec<_> = of_kind.map(|&&(root, object)| (object, vec![Step::Root(root)])).collect();
            while !level.is_empty() {
                for (object, mut path) in std::mem::take(&mut level) {
                    let Some((number, references)) = self.objects.get(object).filter(|_| !found.contains_key(&object))
                    else {
                        continue;
                    };
                    path.push(Step::Type(*number));
                    level.extend(references.iter().map(|&target| (target, path.clone())));
                    let values = self.dependents.iter().filter(|pair| pair.0 == object);
                    level.extend(values.map(|pair| (pair.1, [&path[..], &[Step::Dependent]].concat())));
                    found.insert(object, path);
                }
            }
        }
        found
    }
}

fn by_path(retention: &Retention) -> BTreeMap<Vec<Step>, Tally> {
    sum(retention.rows.iter().map(|row| {
        let at = |number: u32| Some(retention.paths[number.checked_sub(1)? as usize]);
        let mut steps: Vec<_> = std::iter::successors(at(row.path), |path| at(path.parent)).map(|p| p.step).collect();
        assert_eq!(steps[0], Step::Type(row.type_number));
        steps.reverse();
        (steps, row.tally)
    }))
}

fn sum<K: Ord>(tallies: impl IntoIterator<Item = (K, Tally)>) -> BTreeMap<K, Tally> {
    tallies.into_iter().fold(BTreeMap::new(), |mut sums, (key, tally)| {
        sums.entry(key).and_modify(|sum| *sum = sum.plus(tally)).or_insert(tally);
        sums
    })
}

fn modelled(heap: &Heap) -> BTreeMap<Vec<Step>, Tally> {
    sum(heap.whole_paths().into_iter().map(|(object, path)| (path, Tally { objects: 1, bytes: size(object) })))
}

fn heaps(types: u32) -> impl Strategy<Value = Heap> {
    let objects = prop::collection::vec((0..types, prop::collection::vec(0..42usize, 0..4)), 1..40);
    let roots = prop::collection::vec((prop::sample::select(&ROOTS[..]), 0..42usize), 0..6);
    (objects, roots, prop::collection::vec((0..42usize, 0..42usize), 0..4))
        .prop_map(|(objects, roots, dependents)| Heap { objects, roots, dependents })
}

fn paths_of(heap: &Heap) -> Vec<Vec<Step>> {
    by_path(&heap.analyse(3, true, ROOMY)).into_keys().collect()
}

fn path(types: &[u32]) -> Vec<Step> {
    [FIRST].into_iter().chain(types.iter().copied().map(Step::Type)).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn without_recursion_the_paths_are_the_models(mut heap in heaps(1), stride: u32) {
        heap.objects.iter_mut().zip(0..).for_each(|(object, number)| object.0 = number);
        prop_assert_eq!(by_path(&heap.analyse(stride | 1, true, ROOMY)), modelled(&heap));
    }

    #[test]
    fn folding_keeps_each_roots_bytes_by_type_and_invents_no_reference(heap in heaps(4), stride: u32) {
        let found = by_path(&heap.analyse(stride | 1, true, ROOMY));
        let model = modelled(&heap);
        let by_ends = |paths: &BTreeMap<Vec<Step>, Tally>| {
            sum(paths.iter().map(|(path, &tally)| ((path[0], path[path.len() - 1]), tally)))
        };
        prop_assert_eq!(by_ends(&found), by_ends(&model));
        let pairs: BTreeSet<_> = model.keys().flat_map(|path| path.windows(2)).collect();
        prop_assert!(found.keys().flat_map(|path| path.windows(2)).all(|pair| pairs.contains(pair)));
    }

    #[test]
    fn addresses_do_not_change_the_paths(heap in heaps(4), stride: u32) {
        prop_assert_eq!(by_path(&heap.analyse(stride | 1, true, ROOMY)), by_path(&heap.analyse(3, true, ROOMY)));
    }

    #[test]
    fn too_many_paths_lose_no_object(heap in heaps(10), max_paths in 1..12usize, has_garbage: bool) {
        let found = heap.analyse(3, has_garbage, max_paths);
        let rooted = heap.whole_paths();
        let live = (0..heap.objects.len()).filter(|object| !has_garbage || rooted.contains_key(object));
        let expected = sum(live.map(|object| (Step::Type(heap.objects[object].0), Tally { objects: 1, bytes: size(object) })));
        prop_assert_eq!(sum(by_path(&found).into_iter().map(|(path, tally)| (path[path.len() - 1], tally))), expected);
        prop_assert_eq!(found.total().plus(found.garbage).objects, heap.objects.len() as u64);
        prop_assert!(found.paths.len() <= 3 * max_paths + 1 + 7 * 22);
    }
}

#[test]
fn a_million_long_chain_is_one_path() {
    let found = by_path(&Heap::chain(vec![7; 1_000_000]).analyse(3, true, ROOMY));
    assert_eq!(
        found.into_iter().map(|(path, tally)| (path, tally.objects)).collect::<Vec<_>>(),
        [(path(&[7]), 1_000_000)]
    );
}

#[test]
fn a_chain_of_two_types_folds_and_a_type_that_merely_returns_does_not() {
    assert_eq!(paths_of(&Heap::chain([1, 2].repeat(500))), [path(&[1]), path(&[1, 2]), path(&[1, 2, 1])]);
    assert!(paths_of(&Heap::chain([1, 2, 3, 1, 2, 4])).contains(&path(&[1, 2, 3, 1, 2, 4])));
}

#[test]
fn a_path_that_is_too_long_keeps_its_start_and_its_type() {
    let paths = paths_of(&Heap::chain(0..200));
    assert_eq!((paths.len(), paths.iter().map(Vec::len).max()), (200, Some(50)));
    assert!(paths.contains(&[&path(&Vec::from_iter(0..47))[..], &[Step::Elided, Step::Type(199)]].concat()));
}

#[test]
fn a_graph_stops_growing_at_its_limit() {
    let mut graph = Graph::within(10_000);
    (0..1000).for_each(|object| graph.add_object(object * 24, 24, 0, u64::MAX));
    graph.add_reference(24);
    assert!(graph.is_full() && !graph.is_balanced());
    let types = vec![Type { name: "a".into(), is_finalizable: false }];
    let description =
        Description { types, fields: vec![], generation: &|_| None, unreached: Some(Step::Unrooted), max_paths: 9 };
    assert!((300..320).contains(&graph.retention(description).total().objects));
}
