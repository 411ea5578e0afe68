//! What known.c does, in Rust. With an argument, it does it in a forked child.

use std::hint::black_box;

use memsampler_spans::Type;

static SESSION: Type<1> = Type::new("shop", "session", ["user"]);
static RESIZE: Type<2> = Type::new("shop", "resize", ["tenant", "width"]);
static DECODE: Type<1> = Type::new("shop", "decode", ["width"]);
static PAID: Type<3> = Type::new("shop", "paid", ["order", "amount", "note"]);

unsafe extern "C" {
    safe fn malloc(bytes: usize) -> *mut u8;
    safe fn clock() -> i64;
    safe fn fork() -> i32;
    safe fn wait(status: &mut i32) -> i32;
    fn mmap(at: usize, size: usize, protection: i32, flags: i32, file: i32, offset: i64) -> *mut u8;
}

#[inline(never)]
#[unsafe(no_mangle)]
fn leak(bytes: usize) {
    for _ in 0..10 {
        black_box(malloc(bytes));
    }
}

#[inline(never)]
#[unsafe(no_mangle)]
fn fill_pages() {
    // SAFETY: it fills a new private mapping.
    unsafe { mmap(0, 4 << 20, 3, 0x22, -1, 0).write_bytes(1, 4 << 20) };
    black_box(());
}

#[inline(never)]
#[unsafe(no_mangle)]
fn spin() {
    let end = clock() + 100_000;
    while clock() < end {
        for turn in 0..100_000 {
            black_box(turn);
        }
    }
}

fn work() {
    leak(1000);
    {
        let _outer = RESIZE.begin(["acme".into(), 640.into()]);
        leak(10000);
        let inner = DECODE.begin([7.into()]);
        leak(3000);
        fill_pages();
        spin();
        drop(inner);
        (0..100).for_each(|order| PAID.emit([order.into(), 9.5.into(), "caf\u{e9}".into()]));
    }
    leak(1000);
    for _ in 0..3 {
        let brief_thread = || {
            std::mem::forget(RESIZE.begin(["brief".into(), 1.into()]));
            leak(100);
        };
        std::thread::spawn(brief_thread).join().unwrap();
    }
}

fn main() {
    let whole = SESSION.begin(["ada".into()]);
    if std::env::args().len() > 1 && fork() != 0 {
        drop(whole);
        let _other = DECODE.begin([0.into()]);
        wait(&mut 0);
        return;
    }
    println!("ready");
    for _ in std::io::stdin().lines() {
        work();
        println!("done");
    }
}
