//! Sizes and times, as people type and read them.

use std::time::Duration;

/// Nanoseconds in a millisecond.
pub const MILLISECOND: u64 = 1_000_000;
/// Nanoseconds in a second.
pub const SECOND: u64 = 1000 * MILLISECOND;

/// Formats a size, such as `512 B`, `4.0 MiB` or `256 GiB`.
pub fn size(bytes: impl TryInto<i128>) -> String {
    let bytes = bytes.try_into().unwrap_or(i128::MAX);
    let mut value = bytes as f64;
    for unit in ["B", "KiB", "MiB", "GiB", "TiB", "PiB"] {
        if value.abs() < 999.5 {
            let decimals = usize::from(unit != "B" && value.abs() < 99.95);
            return format!("{value:.decimals$} {unit}");
        }
        value /= 1024.0;
    }
    format!("{value:.1} EiB")
}

/// A size with its sign.
pub fn change(bytes: i64) -> String {
    match bytes {
        0 => "0".to_owned(),
        1.. => format!("+{}", size(bytes)),
        _ => size(bytes),
    }
}

/// Formats a count, such as `1,204,311`.
pub fn count(number: impl TryInto<u64>) -> String {
    let digits = number.try_into().unwrap_or(0).to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join(",")
}

/// A count with its sign.
pub fn count_change(number: i64) -> String {
    format!("{}{}", ["-", "", "+"][(number.signum() + 1) as usize], count(number.unsigned_abs()))
}

/// A count with its noun, such as `1 block` or `2 blocks`.
pub fn plural(number: impl TryInto<u64>, noun: &str) -> String {
    let number = count(number);
    format!("{number} {noun}{}", if number == "1" { "" } else { "s" })
}

/// Converts nanoseconds to seconds.
pub fn seconds(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / SECOND as f64
}

/// Formats a duration, such as `40 ms`, `12.5 s`, `14 min` or `3.2 h`.
pub fn time(nanoseconds: u64) -> String {
    match seconds(nanoseconds) {
        seconds @ ..0.0095 => format!("{:.1} ms", seconds * 1e3),
        seconds @ ..1.0 => format!("{:.0} ms", seconds * 1e3),
        seconds @ ..120.0 => format!("{seconds:.1} s"),
        seconds @ ..7200.0 => format!("{:.0} min", seconds / 60.0),
        seconds @ ..172_800.0 => format!("{:.1} h", seconds / 3600.0),
        seconds => format!("{:.0} days", seconds / 86_400.0),
    }
}

/// Splits `text` after its first number and after the letters that follow it.
fn quantity(text: &str) -> Option<(f64, String, &str)> {
    let text = text.trim_start();
    let (number, rest) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit() && !".,_".contains(c)).unwrap_or(text.len()));
    // In 1,5 the comma may be a decimal point, so only whole groups of three are accepted after one.
    if number.split(',').skip(1).any(|group| group.split('.').next().is_some_and(|digits| digits.len() != 3)) {
        return None;
    }
    let rest = rest.trim_start();
    let (unit, rest) = rest.split_at(rest.find(|c: char| !c.is_ascii_alphabetic()).unwrap_or(rest.len()));
    Some((number.replace([',', '_'], "").parse().ok()?, unit.to_ascii_lowercase(), rest.trim()))
}

/// Reads `4096`, `4m`, `4 MB` or `1.5GiB`. Every unit is a power of 1024, as is usual for memory.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let bytes = quantity(text).filter(|(_, _, rest)| rest.is_empty()).and_then(|(number, unit, _)| {
        let spelled = |prefix: &&str| ["", "b", "i", "ib"].iter().any(|ending| unit == format!("{prefix}{ending}"));
        let power = match unit.as_str() {
            "" | "b" | "byte" | "bytes" => 0,
            _ => 1 + ["k", "m", "g", "t"].iter().position(spelled)?,
        };
        Some(number * 1024f64.powi(power as i32)).filter(|bytes| *bytes < 2f64.powi(62))
    });
    bytes.map(|bytes| bytes.round() as u64).ok_or_else(|| "write a size such as 4096, 64k, 4MB or 1.5GiB".to_owned())
}

/// Reads `30`, `500ms`, `30s`, `5m` or `1h30m`.
pub fn parse_time(text: &str) -> Result<Duration, String> {
    let sum = || {
        let mut total = 0.0;
        let mut rest = text;
        loop {
            let (number, unit, more) = quantity(rest)?;
            total += number
                * match unit.as_str() {
                    "ms" => 0.001,
                    "" if rest == text && more.is_empty() => 1.0,
                    "s" | "sec" | "secs" | "second" | "seconds" => 1.0,
                    "m" | "min" | "mins" | "minute" | "minutes" => 60.0,
                    "h" | "hr" | "hour" | "hours" => 3600.0,
                    "d" | "day" | "days" => 86_400.0,
                    _ => return None,
                };
            rest = more;
            if rest.is_empty() {
                return Some(total).filter(|seconds| *seconds < 1e9);
            }
        }
    };
    sum().map(Duration::from_secs_f64).ok_or_else(|| "write a time such as 30, 500ms, 30s, 5m or 1h30m".to_owned())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn reads_sizes() {
        for text in ["4MiB", "4 MB", "4m", " 4M ", "4Mi", "4096k", "4194304", "4,194,304 bytes", "0.00390625 GiB"] {
            assert_eq!(parse_size(text), Ok(4 << 20), "{text}");
        }
        for text in ["", "MB", "-4", "4x", "1,5 MB", "4 MB 2", "1e3", "99999999999T", "1.2.3"] {
            assert!(parse_size(text).is_err(), "{text}");
        }
    }

    #[test]
    fn reads_times() {
        for text in ["5400", "5400s", "90m", "90 min", "1h30m", "1h 30m", "1.5h", "5400000ms"] {
            assert_eq!(parse_time(text), Ok(Duration::from_secs(5400)), "{text}");
        }
        for text in ["", "soon", "-1s", "1h30", "1:30", "3 4", "99999999999999999999d"] {
            assert!(parse_time(text).is_err(), "{text}");
        }
    }

    #[test]
    fn writes_for_people() {
        assert_eq!(
            [0, 999, 1000, 4 << 20, 256 << 30, -1536].map(|bytes: i64| size(bytes)),
            ["0 B", "999 B", "1.0 KiB", "4.0 MiB", "256 GiB", "-1.5 KiB"]
        );
        assert_eq!([plural(1, "block"), plural(1_204_311, "block")], ["1 block", "1,204,311 blocks"]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_written_size_reads_back(bits in 0..46u32, fraction in 1.0..2.0f64) {
            let bytes = (2f64.powi(bits as i32) * fraction) as u64;
            prop_assert!(parse_size(&size(bytes)).unwrap().abs_diff(bytes) <= bytes / 19);
        }
    }
}
