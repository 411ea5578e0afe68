//! Interleaved runs, and their spread.

use std::collections::BTreeMap;

use memsampler_process::{Process, keyed_number};

fn quartiles(values: impl IntoIterator<Item = f64>) -> [f64; 3] {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    [1, 2, 3].map(|quarter| {
        let place = (values.len() - 1) * quarter;
        (values[place / 4] + values[place.div_ceil(4)]) / 2.0
    })
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    quartiles(values)[1]
}

/// The median, and the quartiles in brackets.
pub fn spread(values: impl IntoIterator<Item = f64>, decimals: usize) -> String {
    let [low, middle, high] = quartiles(values);
    format!("{middle:.decimals$} [{low:.decimals$}-{high:.decimals$}]")
}

/// Measures each case once a round, in an order that rotates, and returns each case's results by round.
pub fn interleave<C, T>(rounds: usize, cases: &[C], mut measure: impl FnMut(&C) -> T) -> Vec<Vec<T>> {
    let mut results: Vec<Vec<T>> = cases.iter().map(|_| Vec::new()).collect();
    for round in 0..rounds {
        for index in (0..cases.len()).map(|step| (step + round) % cases.len()) {
            results[index].push(measure(&cases[index]));
        }
    }
    results
}

/// Each round's value over the same round's base.
pub fn ratios<T>(values: &[T], bases: &[T], field: impl Fn(&T) -> f64) -> Vec<f64> {
    values.iter().zip(bases).map(|(value, base)| field(value) / field(base)).collect()
}

pub fn cpu_seconds(process: &Process) -> f64 {
    process.cpu_time().unwrap().as_secs_f64()
}

/// `VmRSS` or `VmHWM`, in megabytes.
pub fn megabytes(process: &Process, key: &str) -> f64 {
    keyed_number(&process.read_proc("status").unwrap(), key).unwrap() as f64 / 1e6
}

/// Seconds on a processor, by the name of the thread.
pub fn by_thread(process: &Process) -> BTreeMap<String, f64> {
    let mut times = BTreeMap::new();
    for tid in process.threads().unwrap() {
        let read = |name| process.read_proc(&format!("task/{tid}/{name}")).unwrap_or_default();
        let nanoseconds: f64 = read("schedstat").split(' ').next().unwrap().parse().unwrap_or(0.0);
        *times.entry(read("comm").trim().to_owned()).or_default() += nanoseconds / 1e9;
    }
    times
}
