//! The cases of `answers.toml`.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::{Context, Result};
use serde::Deserialize;

/// How good a report is, from worst to best.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Grade {
    /// It has a finding that misleads.
    Wrong,
    /// It has no finding, though there is a problem.
    Silent,
    /// It points the right way, but something is missing or off.
    PartlyRight,
    /// It is the known answer.
    #[default]
    Right,
}

impl fmt::Display for Grade {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Wrong => "wrong",
            Self::Silent => "silent",
            Self::PartlyRight => "partly right",
            Self::Right => "right",
        })
    }
}

/// A program and its known answer. The head of `answers.toml` explains the fields.
#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
#[allow(missing_docs, reason = "they are explained where they are written")]
pub struct Case {
    #[serde(skip)]
    pub name: String,
    pub about: String,
    pub report: Option<String>,
    pub build: String,
    pub command: String,
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    pub verdict: String,
    #[serde(default)]
    pub kinds: Vec<String>,
    #[serde(default)]
    pub other_causes: Vec<String>,
    #[serde(default)]
    pub functions: Vec<String>,
    #[serde(default)]
    pub types: Vec<String>,
    #[serde(default)]
    pub holders: Vec<String>,
    pub bytes_per_second: Option<f64>,
    pub bytes: Option<f64>,
    #[serde(default)]
    pub advice_has: Vec<String>,
    #[serde(default)]
    pub advice_lacks: Vec<String>,
    #[serde(default)]
    pub replayed: Grade,
}

impl Case {
    /// Whether nothing is wrong with the program.
    pub fn is_healthy(&self) -> bool {
        self.verdict == "healthy"
    }
}

/// All cases, in the order of their names.
pub fn cases() -> Result<Vec<Case>> {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/answers.toml");
    let text = std::fs::read_to_string(path).with_context(|| format!("cannot read {path}"))?;
    let by_name: BTreeMap<String, Case> = toml::from_str(&text).with_context(|| format!("cannot parse {path}"))?;
    Ok(by_name.into_iter().map(|(name, case)| Case { name, ..case }).collect())
}

/// The case of this name.
pub fn case(name: &str) -> Result<Case> {
    cases()?.into_iter().find(|case| case.name == name).with_context(|| format!("the corpus has no case {name}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_answer_can_be_judged() {
        for case in cases().unwrap() {
            assert!(["healthy", "problem"].contains(&case.verdict.as_str()), "{}", case.name);
            assert_eq!(case.is_healthy(), case.kinds.is_empty(), "{}", case.name);
            assert!(case.bytes.is_none() || case.bytes_per_second.is_none(), "{}", case.name);
        }
    }
}
