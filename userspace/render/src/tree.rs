//! Stacks joined by the names of their frames: what a flame graph shows.

use std::borrow::Cow;
use std::io;

use memsampler_analysis::frames::{self, NO_STACK};
use memsampler_analysis::paths::Paths;
use memsampler_analysis::stack_memo::StackMemo;
use memsampler_analysis::{View, printable};
use memsampler_recording::Tables;
use memsampler_recording::schema::Frame;
use rustc_hash::FxHashMap;

/// A stack with its value.
pub(crate) struct Leaf<T> {
    /// A frame to put at the root.
    pub(crate) root: Option<String>,
    pub(crate) stack: u32,
    pub(crate) value: T,
}

pub(crate) struct Name<'a> {
    /// Printable.
    pub(crate) text: String,
    /// The first frame of that name, unless it is a note.
    pub(crate) frame: Option<&'a Frame>,
}

#[derive(Default)]
struct Names<'a> {
    list: Vec<Name<'a>>,
    ids: FxHashMap<Cow<'a, str>, u32>,
}

impl<'a> Names<'a> {
    fn id(&mut self, text: Cow<'a, str>, frame: Option<&'a Frame>) -> u32 {
        *self.ids.entry(text).or_insert_with_key(|text| {
            self.list.push(Name { text: printable(text).into_owned(), frame });
            self.list.len() as u32 - 1
        })
    }
}

pub(crate) struct Tree<'a, T> {
    pub(crate) names: Vec<Name<'a>>,
    /// The parent and the name of each node but the root, which is node 0.
    nodes: Vec<(u32, u32)>,
    /// The value of the stacks that end at each node.
    pub(crate) own: Vec<T>,
    add: fn(T, T) -> T,
}

impl<'a, T: Copy + Default> Tree<'a, T> {
    pub(crate) fn new(tables: &'a Tables, mut leaves: Vec<Leaf<T>>, add: fn(T, T) -> T) -> Self {
        let mut names = Names::default();
        let mut paths = Paths::default();
        let mut own = Vec::new();
        let mut name_of_frame = vec![None; tables.frames().len()];
        let mut nodes = StackMemo::default();
        leaves.sort_unstable_by(|one, other| (&one.root, one.stack).cmp(&(&other.root, other.stack)));
        for group in leaves.chunk_by(|one, next| one.root == next.root) {
            let root = group[0].root.clone().map_or(0, |root| paths.child(0, names.id(root.into(), None)));
            nodes.restart(root);
            for leaf in group {
                let node = nodes.of(tables, leaf.stack, |parent, index| {
                    let frame = &tables.frames()[index];
                    let name =
                        name_of_frame[index].get_or_insert_with(|| names.id(frames::name(tables, frame), Some(frame)));
                    paths.child(parent, *name)
                });
                let node = if node == root { paths.child(root, names.id(NO_STACK.into(), None)) } else { node };
                own.resize(paths.nodes.len() + 1, T::default());
                own[node as usize] = add(own[node as usize], leaf.value);
            }
        }
        own.resize(paths.nodes.len() + 1, T::default());
        Self { names: names.list, nodes: paths.nodes, own, add }
    }

    /// The value of the stacks that pass through each node.
    pub(crate) fn totals(&self) -> Vec<T> {
        let mut totals = self.own.clone();
        for (index, &(parent, _)) in self.nodes.iter().enumerate().rev() {
            totals[parent as usize] = (self.add)(totals[parent as usize], totals[index + 1]);
        }
        totals
    }

    /// Visits each node with its depth and its name's index, before its children and in the order of their names.
    /// `visit` says whether to go on to the children.
    pub(crate) fn walk(&self, mut visit: impl FnMut(usize, usize, usize) -> io::Result<bool>) -> io::Result<()> {
        let mut by_text: Vec<usize> = (0..self.names.len()).collect();
        by_text.sort_unstable_by_key(|&name| &self.names[name].text);
        let mut ranks = vec![0; by_text.len()];
        for (&name, rank) in by_text.iter().zip(0u32..) {
            ranks[name] = rank;
        }
        let mut order: Vec<(u32, u32)> =
            self.nodes.iter().zip(1..).map(|(&(_, name), node)| (ranks[name as usize], node)).collect();
        order.sort_unstable();

        // Each node's first child and next sibling, or 0.
        let mut links = vec![(0, 0); self.own.len()];
        for &(_, node) in order.iter().rev() {
            let parent = self.nodes[node as usize - 1].0 as usize;
            links[node as usize].1 = std::mem::replace(&mut links[parent].0, node);
        }
        let mut pending = vec![(links[0].0 as usize, 0)];
        while let Some((node, depth)) = pending.pop() {
            if node != 0 {
                let (child, sibling) = links[node];
                pending.push((sibling as usize, depth));
                if visit(node, depth, self.nodes[node - 1].1 as usize)? {
                    pending.push((child as usize, depth + 1));
                }
            }
        }
        Ok(())
    }
}

impl<'a> Tree<'a, i64> {
    /// The tree of a view's metric.
    pub(crate) fn of(view: &View<'a>) -> Self {
        let rows = view.rows(view.metric()).into_iter().filter(|row| row.sum.value > 0);
        let leaves = rows.map(|row| Leaf { root: view.root_of(&row), stack: row.stack, value: row.sum.value });
        Self::new(view.tables, leaves.collect(), i64::saturating_add)
    }

    /// Visits each distinct stack that has a value, as its names from the root, each put by `append`.
    pub(crate) fn for_each_stack(
        &self,
        append: impl Fn(&mut String, usize),
        mut visit: impl FnMut(&str, i64) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut line = String::new();
        let mut ends = vec![0];
        self.walk(|node, depth, name| {
            ends.truncate(depth + 1);
            line.truncate(ends[depth]);
            append(&mut line, name);
            ends.push(line.len());
            if self.own[node] != 0 {
                visit(&line, self.own[node])?;
            }
            Ok(true)
        })
    }
}
