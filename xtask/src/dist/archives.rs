//! The tarball and the .deb. Each has root for its owner and the last commit's time, whoever makes it and when.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::binary::check_no_local_paths;
use super::folder::{folder, make_empty};
use crate::shell::{command, output, root, run};
use crate::vm::Machine;

const VERSION: &str = env!("CARGO_PKG_VERSION");
const UNIT: &str = "packaging/memsampler-agent.service";
const SETTINGS: &str = "packaging/agent.toml";
const SPAN_LIBRARY: [&str; 3] = ["spans/c/memsampler.h", "spans/c/memsampler.c", "spans/dotnet/Memsampler.cs"];
const MANUAL_FILES: [&str; 12] = [
    "README.md",
    "CHANGELOG.md",
    "CONTRIBUTING.md",
    UNIT,
    SETTINGS,
    "packaging/no-sys-admin.conf",
    "packaging/Dockerfile",
    "packaging/daemonset.yaml",
    "packaging/grafana-dashboard.json",
    "packaging/prometheus-alerts.yaml",
    "userspace/recording/src/chunk.rs",
    "userspace/recording/src/schema.rs",
];
const MANUAL_FOLDERS: [(&str, &str); 7] = [
    ("docs", ".md"),
    ("docs/guide", ".md"),
    ("docs/internals", ".md"),
    ("docs/reference", ".md"),
    ("docs/runtimes", ".md"),
    ("docs/images", ".png"),
    ("userspace/recording/src/schema", ".rs"),
];
const PROGRAM: u32 = 0o755;
const DATA: u32 = 0o644;

/// The paths of the binary and the finished archives.
pub struct Release {
    pub binary: PathBuf,
    pub tarball: PathBuf,
    pub deb: PathBuf,
}

impl Release {
    pub fn pack(machine: &Machine, binary: PathBuf) -> Result<Self> {
        Ok(Self { tarball: tarball(machine, &binary)?, deb: deb(machine, &binary)?, binary })
    }
}

/// Runs the binary here, under emulation if it is for another processor.
fn run_here(machine: &Machine, binary: &Path) -> Command {
    if !machine.is_foreign() {
        return command(binary);
    }
    let mut emulator = command(format!("qemu-{}", machine.processor));
    emulator.arg(binary);
    emulator
}

/// The files of an archive, laid out in a folder.
struct Stage(PathBuf);

impl Stage {
    fn new(name: &str) -> Result<Self> {
        let top = folder().join("stage").join(name);
        make_empty(&top).map(|()| Self(top))
    }

    fn write_unchecked(&self, name: &str, contents: impl AsRef<[u8]>, mode: u32) -> Result<()> {
        let path = self.0.join(name);
        for folder in path.ancestors().skip(1).take_while(|folder| folder.starts_with(&self.0)) {
            std::fs::create_dir_all(folder)?;
            std::fs::set_permissions(folder, Permissions::from_mode(PROGRAM))?;
        }
        std::fs::write(&path, contents)?;
        Ok(std::fs::set_permissions(&path, Permissions::from_mode(mode))?)
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>, mode: u32) -> Result<()> {
        self.write_unchecked(name, contents, mode)?;
        check_no_local_paths(&self.0.join(name))
    }

    fn copy(&self, source: impl AsRef<Path>, name: &str, mode: u32) -> Result<()> {
        let source = root().join(source);
        self.write(name, std::fs::read(&source).with_context(|| format!("cannot read {}", source.display()))?, mode)
    }

    /// What goes under `/usr` or `/usr/local`. zsh looks in another folder in each.
    fn add_program(&self, machine: &Machine, binary: &Path, prefix: &str, zsh_folder: &str) -> Result<()> {
        // A binary is checked when it is built. One that is given with `--binary` may name any path.
        self.write_unchecked(&format!("{prefix}bin/memsampler"), std::fs::read(binary)?, PROGRAM)?;
        for (arguments, name) in [
            (&["man"][..], "man/man1/memsampler.1"),
            (&["completions", "bash"], "bash-completion/completions/memsampler"),
            (&["completions", "fish"], "fish/vendor_completions.d/memsampler.fish"),
            (&["completions", "zsh"], &format!("zsh/{zsh_folder}/_memsampler")),
        ] {
            let text = output(run_here(machine, binary).args(arguments))?;
            self.write(&format!("{prefix}share/{name}"), text + "\n", DATA)?;
        }
        for name in SPAN_LIBRARY {
            self.copy(name, &format!("{prefix}share/memsampler/{name}"), DATA)?;
        }
        manual()?.iter().try_for_each(|name| self.copy(name, &format!("{prefix}share/doc/memsampler/{name}"), DATA))
    }
}

/// The pages and all that they link to, by their paths in the checkout.
fn manual() -> Result<Vec<String>> {
    let mut names = MANUAL_FILES.map(str::to_owned).to_vec();
    for (folder, ending) in MANUAL_FOLDERS {
        for entry in std::fs::read_dir(root().join(folder))? {
            let name = format!("{folder}/{}", entry?.file_name().display());
            names.extend(name.ends_with(ending).then_some(name));
        }
    }
    Ok(names)
}

/// Returns the time to give to every file, in seconds since 1970.
fn source_date() -> Result<String> {
    let of_commit = || output(command("git").args(["log", "-1", "--format=%ct"]));
    std::env::var("SOURCE_DATE_EPOCH").or_else(|_| of_commit().context("outside git, set SOURCE_DATE_EPOCH"))
}

fn tarball(machine: &Machine, binary: &Path) -> Result<PathBuf> {
    let name = format!("memsampler-{VERSION}-{}-linux", machine.processor);
    Stage::new(&name)?.add_program(machine, binary, "", "site-functions")?;
    let tarball = folder().join(format!("{name}.tar.gz"));
    let mut tar = command("tar");
    tar.args(["--create", "--use-compress-program=gzip -9n", "--sort=name", "--owner=0", "--group=0"]);
    tar.args(["--numeric-owner", &format!("--mtime=@{}", source_date()?)]);
    run(tar.arg("--file").arg(&tarball).arg("--directory").arg(folder().join("stage")).arg(name))?;
    Ok(tarball)
}

fn deb(machine: &Machine, binary: &Path) -> Result<PathBuf> {
    let stage = Stage::new("deb")?;
    stage.add_program(machine, binary, "usr/", "vendor-completions")?;
    run(command("gzip").arg("-9n").arg(stage.0.join("usr/share/man/man1/memsampler.1")))?;
    stage.copy(UNIT, "usr/lib/systemd/system/memsampler-agent.service", DATA)?;
    stage.copy(SETTINGS, "etc/memsampler/agent.toml", DATA)?;

    let usage = output(command("du").args(["-sk", "--apparent-size", "."]).current_dir(&stage.0))?;
    let control = std::fs::read_to_string(root().join("packaging/deb/control"))?
        .replace("@VERSION@", VERSION)
        .replace("@ARCHITECTURE@", machine.architecture)
        .replace("@SIZE@", usage.split_whitespace().next().unwrap_or_default())
        .replace("@MAINTAINER@", &std::env::var("DEBEMAIL").unwrap_or_else(|_| "unspecified".into()));
    stage.write("DEBIAN/control", control, DATA)?;
    stage.write("DEBIAN/conffiles", "/etc/memsampler/agent.toml\n", DATA)?;
    for script in ["postinst", "prerm", "postrm"] {
        stage.copy(format!("packaging/deb/{script}"), &format!("DEBIAN/{script}"), PROGRAM)?;
    }

    let deb = folder().join(format!("memsampler_{VERSION}_{}.deb", machine.architecture));
    let mut dpkg = command("dpkg-deb");
    dpkg.env("SOURCE_DATE_EPOCH", source_date()?).args(["--root-owner-group", "-Zgzip", "--build"]);
    output(dpkg.arg(&stage.0).arg(&deb))?;
    Ok(deb)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_link_of_the_manual_leads_to_something_that_is_shipped() {
        let shipped: Vec<_> = manual().unwrap().iter().map(|name| root().join(name).canonicalize().unwrap()).collect();
        for page in shipped.iter().filter(|path| path.extension().is_some_and(|end| end == "md")) {
            let text = std::fs::read_to_string(page).unwrap();
            let links = text.split("](").skip(1).filter_map(|rest| rest.split([')', '#']).next());
            for link in links.filter(|link| !link.is_empty() && !link.contains("://")) {
                let target = page.with_file_name(link).canonicalize();
                let is_shipped = target.is_ok_and(|target| shipped.iter().any(|file| file.starts_with(&target)));
                assert!(is_shipped, "{} links to {link}", page.display());
            }
        }
    }
}
