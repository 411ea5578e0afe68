//! A made-up heap of Python 3.12, to be corrupted.

use memsampler_facts::heaps::GcState;

use super::image::Image;
use super::inspector::Python;
use crate::api::made_up::{KeptWalk, MadeUpTarget};

const DATA: u64 = 0x5500_0000_0000;
const MALLOC: u64 = 0x5600_0000_0000;
const ARENA: u64 = 0x7f00_0000_0000;
const POOL_BYTES: u64 = 16 << 10;
const BLOCK_BYTES: u64 = 128;
const HAS_GC: u64 = 1 << 14;
/// The static types, in this order: their names, their flags and the sizes of their instances.
const TYPES: [(&str, u64, u64); 6] = [
    ("type", HAS_GC, 920),
    ("module", HAS_GC, 56),
    ("dict", HAS_GC | 1 << 29, 48),
    ("str", 1 << 28, 64),
    ("code", 0, 192),
    ("list", HAS_GC | 1 << 25, 40),
];
const TYPE: u64 = DATA + 0x1000;
const MODULE: u64 = TYPE + 0x200;
const DICT: u64 = TYPE + 0x400;
const STR: u64 = TYPE + 0x600;
const CODE: u64 = TYPE + 0x800;
const LIST: u64 = TYPE + 0xa00;
/// A list that came from malloc.
const LARGE: u64 = MALLOC + 0x8000;

const fn block(index: u64) -> u64 {
    ARENA + 48 + index * BLOCK_BYTES
}

fn heap() -> MadeUpTarget {
    let mut target = MadeUpTarget::new(&[DATA..DATA + 0x4000, MALLOC..MALLOC + 0x1_0000, ARENA..ARENA + (1 << 20)]);
    for ((name, flags, size), address) in TYPES.into_iter().zip((TYPE..).step_by(0x200)) {
        target.put(address, &[1, TYPE, 0, address + 0x1e0, size, 0]);
        target.put(address + 168, &[flags | 1 << 12]);
        target.put(address + 256, &[0, 0]);
        target.put_bytes(address + 0x1e0, name.as_bytes());
    }
    // One arena has one pool, of whose ten blocks the last is free.
    target.put(DATA + 0x3000, &[MALLOC]);
    target.put(MALLOC, &[ARENA, ARENA + POOL_BYTES, 64 << 32 | 63, 0, 0, 0]);
    target.put_bytes(ARENA, &[0; POOL_BYTES as usize]);
    target.put(ARENA, &[9, block(9), 0, 0, 7 << 32, (POOL_BYTES - BLOCK_BYTES) << 32 | (block(10) - ARENA)]);
    target.put(block(9), &[0, STR]);
    put_objects(&mut target);
    put_thread(&mut target);
    target
}

/// The module `app`, whose `orders` is a list of one string. Its other key is no identifier.
fn put_objects(target: &mut MadeUpTarget) {
    for (index, text) in (0..).zip(["__name__", "app", "orders", "a secret"]) {
        target.put(block(index), &[1, STR, text.len() as u64]);
        target.put_bytes(block(index) + 40, text.as_bytes());
    }
    target.put(block(4), &[0, 0, 1, MODULE, block(5) + 16]);
    target.put(block(5), &[0, 0, 1, DICT, 3, 0, block(6), 0]);
    let list = block(7) + 16;
    target.put(block(6), &[1, 1 << 16 | 3 << 8 | 3, 2, 3, 0, block(0), block(1), block(2), list, block(3), list]);
    target.put(block(7), &[0, 0, 1, LIST, 1, block(8), 4]);
    target.put(block(8), &[block(3), block(0)]);
    target.put(LARGE, &[0, 0, 1, LIST, 1, LARGE + 0x100, 1]);
    target.put(LARGE + 0x100, &[block(1)]);
}

/// A thread that runs a function with one local.
fn put_thread(target: &mut MadeUpTarget) {
    let [interpreter, thread, frame, code] = [0x4000, 0x7000, 0x7200, 0x7400].map(|offset| MALLOC + offset);
    target.put(DATA, &[0, interpreter]);
    target.put(interpreter, &[0, thread]);
    target.put(thread, &[0, 0, interpreter, 0, 0, 0, 0, thread + 64, frame]);
    target.put(frame, &[code, 0, 0, 0, 0, 0, 0, 0, 0, LARGE + 16]);
    target.put(code, &[1, CODE]);
    target.put(code + 72, &[1, 0, 0, 0, 0, 0, block(2)]);
}

fn image() -> Image {
    Image {
        data: std::iter::once(DATA..DATA + 0x4000).collect(),
        minor: 12,
        runtime: DATA,
        type_type: TYPE,
        module_type: MODULE,
        dict_type: DICT,
        string_type: STR,
        code_type: CODE,
        frame_type: 0,
        bytearray_type: 0,
        set_types: Vec::new(),
        weak_types: Vec::new(),
    }
}

/// Reads the heap, which `plan` corrupts.
fn read(plan: &[u8]) -> (Option<GcState>, KeptWalk) {
    let mut target = heap();
    target.corrupt(plan);
    let target = target.view();
    let mut python = Python::new(image());
    let state = python.measure(&target).state;
    let mut kept = KeptWalk::default();
    python.walk(&target, &mut kept);
    let mut bytes = [0; 64];
    target.memory.read_sparse(LARGE, &mut bytes);
    python.inspect_block(&target, LARGE..LARGE + 64, &bytes, &mut kept);
    (state, kept)
}

/// Reads a corrupted heap. Any state that comes of it must be consistent, and no name may be data.
pub fn fuzz(plan: &[u8]) {
    let (state, kept) = read(plan);
    assert!(state.is_none_or(|state| state.used <= state.committed));
    assert!(kept.roots.iter().all(|(name, _)| !name.contains("a secret")));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_intact_heap_is_read() {
        let (state, kept) = read(&[]);
        assert_eq!(state.map(|state| (state.used, state.committed)), Some((9 * BLOCK_BYTES, 1 << 20)));
        assert_eq!(kept.objects[&block(7)], ("list".to_owned(), vec![block(8)]));
        assert_eq!(kept.objects[&block(8)], ("list (items)".to_owned(), vec![block(3)]));
        assert_eq!(kept.objects[&(LARGE + 0x100)], ("list (items)".to_owned(), vec![block(1)]));
        assert!(!kept.objects.contains_key(&block(9)));
        let names: Vec<_> = kept.roots.iter().map(|(name, _)| name.as_str()).collect();
        assert_eq!(names, ["locals of orders", "app.__name__", "app.orders", "app"]);
    }

    proptest::proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_corruption_is_survived(plan in proptest::collection::vec(0..=u8::MAX, 12..120)) {
            fuzz(&plan);
        }
    }
}
