//! Which runtime and which application a process runs, and which of its files and threads are a runtime's.

use memsampler_process::{FindError, Mapping, Process, Service};

use crate::RUNTIMES;
use crate::api::detection::Detection;

const NATIVE: &str = "native";

fn detections() -> impl Iterator<Item = &'static Detection> {
    RUNTIMES.iter().map(|runtime| &runtime.detection)
}

/// The values of the agent's `runtime` label, in alphabetical order and then `native`.
pub fn labels() -> impl Iterator<Item = &'static str> {
    let mut labels: Vec<_> = detections().filter_map(|detection| detection.label).collect();
    labels.sort_unstable();
    labels.into_iter().chain([NATIVE])
}

/// The first of [`labels`] whose runtime is among these mappings of a process.
pub fn label(mappings: &[Mapping]) -> &'static str {
    let is_mapped = |name: &&str| mappings.iter().any(|mapping| is_versioned(mapping.file_name(), name));
    let present = detections().filter(|detection| detection.label_files.iter().any(is_mapped));
    present.filter_map(|detection| detection.label).min().unwrap_or(NATIVE)
}

/// Whether `file` is `name` with at most a version after it, so that node_exporter is not taken for node.
fn is_versioned(file: &str, name: &str) -> bool {
    file.strip_prefix(name).is_some_and(|rest| !rest.starts_with(|c: char| !c.is_ascii_digit() && c != '.'))
}

/// Gives `Shop` for `dotnet Shop.dll` and `java -jar Shop.jar`. No other argument is used, since it may be a secret.
pub fn application<'a>(comm: &str, arguments: &'a [String]) -> Option<&'a str> {
    detections().find_map(|detection| (detection.application)(comm, arguments))?.rsplit('/').next()
}

/// Finds the process with this pid, or the only one with this name, application or container id.
pub fn find_process(wanted: &str) -> Result<Process, FindError> {
    memsampler_process::find(wanted, runs_application)
}

/// The same for a process with its descendants, a unit or a container.
pub fn find_service(wanted: &str) -> Result<Service, FindError> {
    memsampler_process::find_service(wanted, runs_application)
}

fn runs_application(comm: &str, arguments: &[String], wanted: &str) -> bool {
    detections().any(|detection| (detection.matches_name)(comm, arguments, wanted))
}

/// Whether a process that maps this file is starting a runtime, so that its watcher should look again.
pub fn is_runtime_library(mapping: &Mapping) -> bool {
    detections().any(|detection| detection.libraries.contains(&mapping.file_name()))
}

/// Whether a thread of this name works for memsampler and tools like it, and not for the program.
pub fn is_diagnostics_thread(name: &[u8]) -> bool {
    detections().filter_map(|detection| detection.diagnostics_thread).any(|start| name.starts_with(start.as_bytes()))
}

/// The thread that runs finalizers. `known` is the last answer, which saves a search of all threads while it holds.
pub fn finalizer_thread(process: &Process, known: Option<u32>) -> Option<u32> {
    let names = || detections().filter_map(|detection| detection.finalizer_thread);
    let known = known.filter(|&tid| names().any(|name| process.is_thread_named(tid, name)));
    known.or_else(|| names().find_map(|name| process.find_thread(name)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_the_application_and_no_other_argument() {
        let words = |line: &str| line.split('|').map(str::to_owned).collect::<Vec<_>>();
        assert_eq!(application("dotnet", &words("dotnet|exec|/app/Shop.dll|--key|x")), Some("Shop"));
        assert_eq!(application("java", &words("java|-cp|a.jar|-jar|/b/shop.jar")), Some("shop"));
        assert_eq!(application("vim", &words("vim|Shop.dll")), None);
    }

    #[test]
    fn labels_a_process_by_its_files() {
        let label_of = |files: &[&str]| {
            let mapping = |file| Mapping { name: format!("/usr/{file}"), ..Mapping::default() };
            label(&files.iter().map(mapping).collect::<Vec<_>>())
        };
        assert_eq!(label_of(&["python3.11"]), "python");
        assert_eq!(label_of(&["python3.11", "libjvm.so"]), "java");
        assert_eq!(label_of(&["node_exporter"]), "native");
    }
}
