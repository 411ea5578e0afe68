//! The options that name frames in stripped libraries.

use std::collections::HashSet;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueHint};
use memsampler_recording::Recording;
use memsampler_symbolize::fetch::{Cache, MICROSOFT_SERVER, Protocol, Server, Sources};

use crate::console;
use crate::usage::UsageError;

const HEADING: &str = "Names for stripped libraries";

// The URLs are plain strings here, since clap would repeat one that it refuses, with its password.
#[derive(Args)]
pub struct SymbolArgs {
    /// Look for debug files here, by build id and in any layout; repeatable
    #[arg(long = "symbols", value_name = "DIR", value_hint = ValueHint::DirPath, help_heading = HEADING)]
    folders: Vec<PathBuf>,
    /// Download debug files from a debuginfod server; repeatable [default: those in DEBUGINFOD_URLS]
    #[arg(long, value_name = "URL", num_args = 0..=1, require_equals = true, default_missing_value = "", help_heading = HEADING)]
    debuginfod: Vec<String>,
    /// Download debug files, such as .NET's, from a symbol server; repeatable [default: Microsoft's]
    #[arg(long, value_name = "URL", num_args = 0..=1, require_equals = true, default_missing_value = MICROSOFT_SERVER, help_heading = HEADING)]
    symbol_server: Vec<String>,
}

impl SymbolArgs {
    pub fn is_given(&self) -> bool {
        !(self.folders.is_empty() && self.debuginfod.is_empty() && self.symbol_server.is_empty())
    }

    pub fn apply(&self, recording: &mut Recording) -> Result<()> {
        for folder in &self.folders {
            let missing =
                |error| UsageError(format!("cannot search {} for symbols: {error}; check the path", folder.display()));
            folder.metadata().map_err(missing)?;
        }
        let mut sources = Sources { folders: self.folders.clone(), downloads: None };
        let servers = self.servers()?;
        if !servers.is_empty() {
            let cache = Cache::of_user().context("downloaded symbols have no place; set XDG_CACHE_HOME or HOME")?;
            sources.downloads = Some((cache, servers));
        } else if self.folders.is_empty() {
            return Ok(());
        }
        // Workers have the same libraries, and so give the same lines.
        let mut said = HashSet::new();
        let mut say_once = |line: String| {
            if said.insert(line.clone()) {
                console::say(&line);
            }
        };
        sources.apply(&mut recording.tables, &mut say_once);
        for member in recording.members.values_mut() {
            sources.apply(&mut member.tables, &mut say_once);
        }
        Ok(())
    }

    fn servers(&self) -> Result<Vec<Server>> {
        let server = |protocol, url: &str, source: &str| {
            Server::new(protocol, url).map_err(|error| UsageError(format!("cannot use the URL in {source}: {error}")))
        };
        let mut servers = Vec::new();
        for url in &self.debuginfod {
            if !url.is_empty() {
                servers.push(server(Protocol::Debuginfod, url, "--debuginfod")?);
                continue;
            }
            let listed = std::env::var("DEBUGINFOD_URLS").unwrap_or_default();
            // elfutils also keeps its signature policy there.
            let urls: Vec<&str> = listed.split_whitespace().filter(|word| !word.starts_with("ima:")).collect();
            ensure!(
                !urls.is_empty(),
                UsageError("--debuginfod has no server; give --debuginfod=URL, or set DEBUGINFOD_URLS".into())
            );
            for url in urls {
                servers.push(server(Protocol::Debuginfod, url, "DEBUGINFOD_URLS")?);
            }
        }
        for url in &self.symbol_server {
            servers.push(server(Protocol::Ssqp, url, "--symbol-server")?);
        }
        Ok(servers)
    }
}
