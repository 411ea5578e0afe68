//! Names for stripped libraries, found after the recording. `docs/guide/symbols.md` is the manual.
//!
//! A file is used only if its build id is the recorded one, wherever it comes from.

mod cache;
mod elf;
mod folders;
mod library;
mod server;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::PathBuf;

use memsampler_recording::Tables;

pub use cache::Cache;
use elf::DebugFile;
use folders::Search;
use library::Library;
use server::Failure;
pub use server::{BadUrl, MICROSOFT_SERVER, Protocol, Server};

/// Where to look, in this order.
#[derive(Default)]
pub struct Sources {
    /// The folders to search, recursively and whatever their layout.
    pub folders: Vec<PathBuf>,
    /// The cache, and the servers that fill it. Without this nothing touches the network.
    pub downloads: Option<(Cache, Vec<Server>)>,
}

impl Sources {
    /// Names what it can of the native frames, and tells `say` what it found and what it did not.
    pub fn apply(&mut self, tables: &mut Tables, say: &mut dyn FnMut(String)) {
        let libraries = Library::missing_symbols(tables);
        if libraries.is_empty() {
            return say("symbols: no frame in the recording needs any".to_owned());
        }
        let mut search = Search::run(&self.folders, &libraries, say);
        let mut replacements = Vec::new();
        let mut missing = BTreeMap::<_, Vec<_>>::new();
        for library in &libraries {
            let (local, mut misses) = search.take(library);
            let Some(file) = local.or_else(|| self.download(library, &mut misses, say)) else {
                if library.nameless > 0 {
                    missing.entry(misses.join("; ")).or_default().push(library);
                }
                continue;
            };
            let (frames, summary) = library.describe(tables, &file, &self.folders);
            replacements.extend(frames);
            say(summary);
        }
        tables.replace_frames(replacements);
        for (cause, libraries) in missing {
            // A .NET process has a dozen such libraries, so only the one with the most nameless frames is shown with
            // its build id.
            let others: String = libraries[1..].iter().map(|library| format!(", {}", library.name)).collect();
            say(format!("warning: no symbols for {}{others}: {cause}", libraries[0]));
        }
    }

    fn download(
        &mut self,
        library: &Library,
        misses: &mut Vec<String>,
        say: &mut dyn FnMut(String),
    ) -> Option<DebugFile> {
        let (cache, servers) = self.downloads.as_mut()?;
        if library.build_id.is_empty() {
            return None;
        }
        if let Some(file) = cache.get(&library.build_id) {
            return Some(file);
        }
        for server in servers {
            let stored = server.request(&library.build_id).and_then(|download| {
                let size = download.size.map(|bytes| format!(" ({} MiB)", bytes.div_ceil(1 << 20))).unwrap_or_default();
                say(format!("symbols: downloading for {} from {server}{size}", library.name));
                cache.store(&library.build_id, download)
            });
            match stored {
                Ok(file) => return Some(file),
                Err(Failure::Cache(cause)) => misses.push(cause),
                Err(failure) => {
                    server.record_failure(&failure);
                    misses.push(format!("{server} {failure}"));
                }
            }
        }
        None
    }
}
