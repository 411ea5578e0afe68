//! Whether the guest's kernel has complained. `init.sh` prints its taint and its warnings after the tests.

/// The taints that loading a module can set: out of tree, and unsigned.
/// The kernel's `Documentation/admin-guide/tainted-kernels.rst` lists them all.
const MODULE_TAINTS: u64 = 1 << 12 | 1 << 13;
/// How the kernel begins a report of its own fault. Not every one of them taints it.
const SPLATS: [&str; 4] = ["------------[ cut here ]", "WARNING:", "BUG:", "UBSAN:"];
const MAX_LINES_SHOWN: usize = 200;

#[derive(Default)]
pub struct KernelLog {
    taint: Option<u64>,
    /// The messages of level `warning` or worse, without their level and time.
    messages: Vec<String>,
}

impl KernelLog {
    /// Keeps a line of the guest's output if it is about the kernel, and says whether it is.
    pub fn take(&mut self, line: &str) -> bool {
        if let Some(number) = line.strip_prefix("guest taint ") {
            self.taint = number.parse().ok();
        } else if let Some(record) = line.strip_prefix("guest log ") {
            self.messages.push(record.split_once("] ").map_or("", |(_, message)| message).to_owned());
        } else {
            return false;
        }
        true
    }

    /// Why the run must fail, with the kernel's own text.
    pub fn failure(&self) -> Option<String> {
        let Some(taint) = self.taint else { return Some("did not say whether it is tainted".to_owned()) };
        let splat = self.messages.iter().position(|message| SPLATS.iter().any(|start| message.starts_with(start)));
        if splat.is_none() && taint & !MODULE_TAINTS == 0 {
            return None;
        }
        let first = splat.unwrap_or(self.messages.len().saturating_sub(MAX_LINES_SHOWN));
        let shown = &self.messages[first..self.messages.len().min(first + MAX_LINES_SHOWN)];
        Some(format!("warned or is tainted (taint {taint}):\n{}", shown.join("\n")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const AT_BOOT: &str = "guest log <4>[    0.100000] Spectre V2 : WARNING: Unprivileged eBPF is enabled";

    fn failure(lines: &[&str]) -> Option<String> {
        let mut log = KernelLog::default();
        assert!(lines.iter().all(|line| log.take(line)));
        assert!(!log.take("test result: ok"));
        log.failure()
    }

    #[test]
    fn modules_and_remarks_at_boot_pass() {
        assert_eq!(failure(&[AT_BOOT, "guest taint 12288"]), None);
    }

    #[test]
    fn a_splat_fails_without_a_taint() {
        let found = failure(&[AT_BOOT, "guest log <1>[    9.000000] BUG: Bad rss-counter state", "guest taint 0"]);
        assert_eq!(found.unwrap(), "warned or is tainted (taint 0):\nBUG: Bad rss-counter state");
    }

    #[test]
    fn a_taint_fails_without_a_splat_and_so_does_silence() {
        assert!(failure(&[AT_BOOT, "guest taint 512"]).unwrap().contains("Spectre"));
        assert!(failure(&[AT_BOOT]).is_some());
    }
}
