//! A made-up program of Go 1.22, to be corrupted.

use memsampler_facts::heaps::GcState;

use super::heap::{ARENA_BYTES, BITMAP_POINTERS, SUMMARY_CAPACITIES, arena_bias};
use super::inspector::Globals;
use super::span::PAGE;
use super::version::Version;
use crate::api::made_up::{KeptWalk, MadeUpTarget};

const TEXT: u64 = 0x40_0000;
const FUNCTIONS: u64 = 0x41_0000;
const TYPE: u64 = 0x42_0000;
const MODULE: u64 = 0x43_0000;
const DATA: u64 = 0x44_0000;
const ZEROS: u64 = 0x44_1000;
const PLAIN_ZEROS: u64 = 0x45_0000;
const END: u64 = 0x47_0000;
const ARENA: u64 = 0xc0_0000_0000;
const TABLES: u64 = 0x7f00_0000_0000;
/// The spans: two of objects, and one of a stack.
const ORDERS: u64 = ARENA;
const SMALL: u64 = ARENA + PAGE;
const STACK: u64 = ARENA + 2 * PAGE;
const GOROUTINE: u64 = SMALL + 512;

fn program() -> MadeUpTarget {
    let mut target = MadeUpTarget::new(&[TEXT..END, ARENA..ARENA + 3 * PAGE, TABLES..TABLES + (1 << 20)]);
    put_module(&mut target);
    put_page_heap(&mut target);
    put_spans(&mut target);
    // The pacer has a GOGC of 100 and no limit.
    target.put(PLAIN_ZEROS + 0x200, &[100, i64::MAX as u64, 4 << 20]);
    target.put(PLAIN_ZEROS + 0x240, &[4 << 20, 0, 0, 0, 0, 0, 0, 0, 0, 0x2000, 2048]);
    target.put(PLAIN_ZEROS + 0x240 + 8 * 25, &[2 * PAGE, 0, 0]);
    // The list of goroutines has only the main one, which waits with a pointer in its frame.
    target.put(ZEROS, &[SMALL, 1, 1]);
    target.put(SMALL, &[GOROUTINE]);
    target.put(GOROUTINE, &[STACK, STACK + PAGE, 0, 0, 0, 0, 0, STACK + PAGE - 8, 0, GOROUTINE]);
    target.put(GOROUTINE + 8 * 18, &[4, 1]);
    target.put(GOROUTINE + 8 * 35, &[TEXT + 8, 0, TEXT]);
    target.put(STACK + PAGE - 16, &[ORDERS + 8, ORDERS + 1032]);
    // A variable leads to the first order, and that to the second. Its other word is a number.
    target.put(DATA, &[ORDERS + 8]);
    target.put(ORDERS, &[TYPE, ORDERS + 1032, SMALL]);
    target.put(ORDERS + 1024, &[TYPE]);
    target
}

fn put_module(target: &mut MadeUpTarget) {
    target.put(FUNCTIONS, &[0xffff_fff1, 1, 0, TEXT, 72, 0, 0, 0, 0x100]);
    target.put_bytes(FUNCTIONS + 72, b"runtime.main\0");
    target.put(FUNCTIONS + 0x100, &[16 << 32, 0x100, 0]);
    target.put(MODULE, &[FUNCTIONS, FUNCTIONS + 72, 13, 13]);
    target.put(MODULE + 8 * 24, &[MODULE, DATA, DATA, ZEROS, ZEROS, ZEROS + 0x1000, PLAIN_ZEROS, END]);
    target.put(MODULE + 8 * 37, &[TYPE, MODULE, TYPE, TYPE]);
    target.put(TYPE, &[1000, 8, 0, 0, TYPE + 0x80, 0x100]);
    target.put(TYPE + 0x80, &[1]);
    target.put_bytes(TYPE + 0x100, b"\0\x0amain.Order");
}

fn put_page_heap(target: &mut MadeUpTarget) {
    let summaries = PLAIN_ZEROS + 0x1000;
    target.put(summaries, SUMMARY_CAPACITIES.map(|capacity| [0, 0, capacity]).as_flattened());
    let sweep_generation = summaries + 8 * (15 + BITMAP_POINTERS);
    target.put(sweep_generation, &[6, TABLES, 3, 8192, 0, TABLES + 0x1_0000, 1, 1]);
    target.put(TABLES + 0x1_0000, &[(ARENA + arena_bias()) / ARENA_BYTES]);
}

fn put_spans(target: &mut MadeUpTarget) {
    let records = [0x2_0000, 0x2_0100, 0x2_0200].map(|offset| TABLES + offset);
    let bits = TABLES + 0x3_0000;
    let sample = TABLES + 0x4_0000;
    target.put(TABLES, &records);
    target.put(bits, &[0]);
    // Two slots of each span of objects are in use.
    let objects = |start, size: u64, slots: u64, specials| {
        [0, 0, 0, start, 1, 0, slots << 16 | 2, 0, bits, bits, 0, 0, 1 << 24 | 64 << 16 | 2, size, 0, 0, specials]
    };
    target.put(records[0], &objects(ORDERS, 1024, 8, sample));
    target.put(records[1], &objects(SMALL, 512, 15, 0));
    target.put(records[2], &[0, 0, 0, STACK, 1, 0, 0, 0, 0, 0, 0, 0, 2 << 24, PAGE]);
    target.put(sample, &[0, 2 << 16 | 1024, sample + 0x100]);
    target.put(sample + 0x100, &[0, 0, 1, 0, 1024, 1, TEXT + 4]);
}

/// Reads the program, which `plan` corrupts: half of it before the runtime is found, and half afterwards.
fn read(plan: &[u8]) -> Option<(Option<GcState>, KeptWalk)> {
    let (before, after) = plan.split_at(plan.len() / 24 * 12);
    let mut target = program();
    target.corrupt(before);
    let data = std::slice::from_ref(&(MODULE..MODULE + 0x1000));
    let globals = Globals::find(&target.view(), data, &Version(Some("1.22.0".to_owned())))?;
    target.corrupt(after);
    let mut kept = KeptWalk::default();
    globals.walk(&target.view(), &mut kept);
    Some((globals.measure(&target.view()).state, kept))
}

/// Reads a corrupted heap. Any state that comes of it must be consistent.
pub fn fuzz(plan: &[u8]) {
    if let Some((Some(state), _)) = read(plan) {
        assert!(state.used <= state.committed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_intact_heap_is_read() {
        let (state, kept) = read(&[]).unwrap();
        let state = state.unwrap();
        assert_eq!((state.used, state.committed, state.live), (3072, 2 * PAGE, Some(2048)));
        assert_eq!((state.collections, state.tasks), (Some(3), Some(1)));
        assert_eq!(kept.objects[&ORDERS], ("main.Order".to_owned(), vec![ORDERS + 1032]));
        assert_eq!(kept.objects[&STACK], ("goroutine main.main".to_owned(), vec![ORDERS + 1032, GOROUTINE]));
        assert!(kept.roots.contains(&(String::new(), ORDERS + 8)));
        assert_eq!(kept.births, [(ORDERS + 1024, vec![TEXT + 4])]);
    }

    #[test]
    fn spans_that_contradict_the_runtimes_total_give_no_number() {
        let mut target = program();
        target.put(PLAIN_ZEROS + 0x240 + 8 * 25, &[100 * PAGE]);
        let data = std::slice::from_ref(&(MODULE..MODULE + 0x1000));
        let globals = Globals::find(&target.view(), data, &Version::default()).unwrap();
        assert_eq!(globals.measure(&target.view()).state, None);
    }

    proptest::proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_corruption_is_survived(plan in proptest::collection::vec(0..=u8::MAX, 12..120)) {
            fuzz(&plan);
        }
    }
}
