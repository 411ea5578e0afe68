//! What many objects have in common, so that each needs only a number for it.

use rustc_hash::FxHashMap;

/// Who provides a node's memory, and who knows what is in it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Kind {
    /// An object in a runtime's heap.
    Object,
    /// A block from malloc that is a runtime's object or buffer.
    ObjectInBlock,
    /// Any other block from malloc.
    Block,
}

/// All that is known of a node, other than its address and its edges.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Shape {
    /// Its type.
    pub type_number: u32,
    /// Its size in bytes.
    pub size: u64,
    /// Its kind.
    pub kind: Kind,
}

#[derive(Default)]
pub(crate) struct Shapes {
    pub list: Vec<Shape>,
    numbers: FxHashMap<Shape, u32>,
}

impl Shapes {
    #[inline]
    pub fn number(&mut self, shape: Shape) -> u32 {
        *self.numbers.entry(shape).or_insert_with(|| {
            self.list.push(shape);
            self.list.len() as u32 - 1
        })
    }
}
