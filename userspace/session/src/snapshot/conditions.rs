//! What `--snapshot-when` and `--dump-when` wait for.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use memsampler_facts::runtime::Collection;
use memsampler_facts::units::parse_size;

const EXAMPLE: &str = "write gen=N, survived=SIZE, index=N or rss=SIZE, joined by commas, such as gen=2,survived=1GiB";

/// What to wait for.
#[derive(Debug, Clone, Default)]
pub struct TriggerOptions {
    /// When to take a snapshot.
    pub snapshot_when: Option<Conditions>,
    /// When to have the runtime write a dump.
    pub dump_when: Option<Conditions>,
    /// The dump's folder or file, as the target sees it.
    pub dump_to: Option<PathBuf>,
}

/// Conditions that must all hold at once, such as `gen=2,survived=1GiB,index=1000`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Conditions {
    /// Unlike the other conditions, this must match exactly, since the survivors of an older generation's collection
    /// include that whole generation.
    generation: Option<u64>,
    survived: Option<u64>,
    index: Option<u64>,
    rss: Option<u64>,
    text: String,
}

impl FromStr for Conditions {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut conditions = Self { text: text.split_whitespace().collect(), ..Self::default() };
        for part in text.split(',').map(str::trim) {
            let (key, value) = part.split_once('=').ok_or_else(|| format!("{part:?} is no condition; {EXAMPLE}"))?;
            let key = key.trim().to_ascii_lowercase();
            let value = value.trim();
            let number = |most: u32, advice: &str| {
                value.parse::<u32>().ok().filter(|&number| number <= most).map(u64::from).ok_or(advice.to_owned())
            };
            let (slot, parsed) = match key.as_str() {
                "gen" => (&mut conditions.generation, number(2, "write 0, 1 or 2")),
                "survived" => (&mut conditions.survived, parse_size(value)),
                "index" => (&mut conditions.index, number(u32::MAX, "write the number of a collection, such as 1000")),
                "rss" => (&mut conditions.rss, parse_size(value)),
                _ => return Err(format!("there is no condition {key:?}; {EXAMPLE}")),
            };
            if slot.replace(parsed.map_err(|advice| format!("for {key}, {advice}"))?).is_some() {
                return Err(format!("{key} is given twice; keep one"));
            }
        }
        Ok(conditions)
    }
}

impl fmt::Display for Conditions {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.text)
    }
}

impl Conditions {
    /// Whether they hold, given the latest RSS and the collection that has just ended, if one has.
    pub(super) fn are_met(&self, rss: u64, collection: Option<&Collection>) -> bool {
        let reaches = |value: u64, least: Option<u64>| least.is_none_or(|least| value >= least);
        let needs_collection = self.generation.or(self.survived).or(self.index).is_some();
        reaches(rss, self.rss)
            && collection.map_or(!needs_collection, |collection| {
                self.generation.is_none_or(|wanted| wanted == u64::from(collection.generation))
                    && reaches(collection.promoted, self.survived)
                    && reaches(collection.index.into(), self.index)
            })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn collection(generation: u32, promoted: u64, index: u32) -> Collection {
        Collection { generation, promoted, index, ..Collection::default() }
    }

    #[test]
    fn all_must_hold() {
        let conditions: Conditions = "gen=1, survived = 1 KiB,index=10,RSS=1m".parse().unwrap();
        assert_eq!(conditions.to_string(), "gen=1,survived=1KiB,index=10,RSS=1m");
        assert!(conditions.are_met(1 << 20, Some(&collection(1, 1024, 10))));
        for short in [collection(0, 1024, 10), collection(2, 1024, 10), collection(1, 1023, 10), collection(1, 1024, 9)]
        {
            assert!(!conditions.are_met(1 << 20, Some(&short)), "{short:?}");
        }
        assert!(!conditions.are_met(1 << 19, Some(&collection(1, 1024, 10))));
        assert!(!conditions.are_met(1 << 20, None));
    }

    #[test]
    fn rss_alone_waits_for_no_collection() {
        let conditions: Conditions = "rss=1k".parse().unwrap();
        assert!(conditions.are_met(1024, None) && !conditions.are_met(1023, None));
    }

    #[test]
    fn a_mistake_is_named() {
        let mistakes = [
            ("", "\"\" is no condition"),
            ("gen=2,", "\"\" is no condition"),
            ("gen>1", "\"gen>1\" is no condition"),
            ("heap=1g", "no condition \"heap\""),
            ("gen=3", "for gen, write 0, 1 or 2"),
            ("index=-1", "for index, write the number"),
            ("rss=lots", "for rss, write a size"),
            ("gen=1,gen=2", "gen is given twice"),
        ];
        for (text, expected) in mistakes {
            let error = text.parse::<Conditions>().unwrap_err();
            assert!(error.contains(expected), "{text}: {error}");
        }
    }
}
