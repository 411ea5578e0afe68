//! The HTML report, in a real browser.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

const WEB: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/web");

/// The folder of the npm packages, which are installed first if need be.
#[allow(dead_code, reason = "its users are on their way")]
pub fn node_modules() -> &'static Path {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
        let is_installed = Command::new(format!("{WEB}/install")).status().unwrap().success();
        assert!(is_installed, "npm could not install the packages; run scripts/test");
        Path::new(WEB).join("node_modules")
    });
    &FOLDER
}
