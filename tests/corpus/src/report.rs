//! The parts of memsampler's JSON report that are judged.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Deserializer};

/// A report. Fields that an older memsampler lacks are optional, so that versions can be compared.
#[derive(Debug, Deserialize)]
pub struct Report {
    pub(crate) verdict: Option<String>,
    pub(crate) findings: Vec<Finding>,
    pub(crate) contents: Option<Vec<Content>>,
    ledger: Option<Ledger>,
}

#[derive(Debug, Deserialize)]
pub(crate) struct Finding {
    pub kind: String,
    pub summary: String,
    pub advice: String,
    pub bytes: Option<f64>,
    pub bytes_per_second: Option<f64>,
    pub observed_seconds: Option<f64>,
    /// The outer `None` is a report without this field, which names the culprit only in the summary.
    #[serde(default, deserialize_with = "present")]
    pub culprit: Option<Option<String>>,
    #[serde(rename = "type")]
    pub type_name: Option<String>,
    pub holder: Option<Vec<String>>,
}

#[derive(Debug, Deserialize)]
pub(crate) struct Content {
    pub owner: String,
    #[serde(rename = "type")]
    pub type_name: Option<String>,
    pub holder: Option<Vec<String>>,
    pub unreachable: Option<u64>,
}

#[derive(Debug, Deserialize)]
struct Ledger {
    rss: u64,
    owners: Vec<Owner>,
}

#[derive(Debug, Deserialize)]
struct Owner {
    owner: String,
    resident: u64,
}

fn present<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Option<String>>, D::Error> {
    Option::deserialize(deserializer).map(Some)
}

impl Report {
    /// Runs a memsampler command, and takes its report as JSON.
    pub fn json_from(memsampler: &mut Command) -> Result<Vec<u8>> {
        let output = memsampler.args(["--format", "json"]).output().context("cannot run memsampler")?;
        let errors = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "memsampler ended with {}: {}", output.status, errors.trim());
        Ok(output.stdout)
    }

    /// Reads a report's JSON.
    pub fn parse(json: &[u8]) -> Result<Self> {
        serde_json::from_slice(json).context("cannot parse the report")
    }

    /// What `memsampler` says of a recording. It needs no root.
    pub fn replay(memsampler: &Path, recording: &Path) -> Result<Self> {
        Self::parse(&Self::json_from(Command::new(memsampler).arg("report").arg(recording))?)
    }

    /// The share of RSS that the ledger gives to no owner.
    pub fn unknown_share(&self) -> Option<f64> {
        let ledger = self.ledger.as_ref().filter(|ledger| ledger.rss > 0)?;
        let unknown = ledger.owners.iter().filter(|row| row.owner == "unknown");
        Some(unknown.map(|row| row.resident).sum::<u64>() as f64 / ledger.rss as f64)
    }

    /// The bytes of native blocks that nothing alive points to, if the report has contents.
    pub fn lost_bytes(&self) -> Option<u64> {
        let rows = self.contents.as_ref().filter(|rows| !rows.is_empty())?;
        Some(rows.iter().filter(|row| row.owner != "gc-heap").filter_map(|row| row.unreachable).sum())
    }
}
