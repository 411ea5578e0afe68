//! What cost.c does, in Rust.

use std::hint::black_box;

use memsampler_spans::Type;

const ROUNDS: i64 = 100;

static PLAIN: Type = Type::new("bench", "plain", []);
static LABELLED: Type<2> = Type::new("bench", "labelled", ["tenant", "width"]);

unsafe extern "C" {
    safe fn clock_gettime(clock: i32, time: &mut [i64; 2]) -> i32;
}

fn picoseconds() -> i64 {
    const CLOCK_THREAD_CPUTIME_ID: i32 = 3;
    let mut time = [0; 2];
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &mut time);
    (time[0] * 1_000_000_000 + time[1]) * 1000
}

#[inline(never)]
fn multiply(mut value: i64, times: i64) {
    for _ in 0..times {
        value = value.wrapping_mul(value);
        // SAFETY: it is a comment, which keeps the loop from being folded.
        unsafe { std::arch::asm!("/* {} */", inout(reg) value) };
    }
}

fn measure(spans: i64, has_labels: bool, times: i64) -> [i64; 2] {
    let (mut added, mut bare, tenant) = (0, 0, black_box("acme-corporation"));
    let work = |turn| (times > 0).then(|| multiply(turn, times));
    for _ in 0..ROUNDS {
        let start = picoseconds();
        for turn in 0..spans / ROUNDS {
            work(turn);
        }
        let middle = picoseconds();
        for turn in 0..spans / ROUNDS {
            let _span = if has_labels { LABELLED.begin([tenant.into(), (turn % 16).into()]) } else { PLAIN.begin([]) };
            work(turn);
        }
        added += picoseconds() - middle - (middle - start);
        bare += middle - start;
    }
    [added, bare]
}

fn main() {
    PLAIN.register();
    println!("ready");
    for line in std::io::stdin().lines() {
        let numbers: Vec<i64> = line.unwrap().split(' ').map(|word| word.parse().unwrap()).collect();
        let [count, spans, labels, work] = numbers[..] else { panic!("four numbers") };
        let threads: Vec<_> =
            (0..count).map(|_| std::thread::spawn(move || measure(spans, labels > 0, work))).collect();
        let results: Vec<_> = threads.into_iter().map(|thread| thread.join().unwrap()).collect();
        let [added, bare] = [0, 1].map(|index| results.iter().map(|both| both[index]).sum::<i64>() / spans / count);
        println!("done {added} {bare}");
    }
}
