//! A .NET program for arm64. Neither Debian nor conda-forge has that runtime, so this takes a self-contained single-file
//! application of Microsoft's, and puts `tests/packages/Leaks.cs` in the place of its entry assembly.

use std::fs::Permissions;
use std::ops::Range;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::shell::{cache, command, output, root, run};

const PACKAGE: &str = "@azure/mcp-linux-arm64@2.0.5";
const APPLICATION: &str = "package/dist/azmcp";
const ENTRY_ASSEMBLY: &str = "azmcp.dll";
/// The application's framework is trimmed, so the compiler must see what is left of it.
const REFERENCES: [&str; 2] = ["System.Private.CoreLib.dll", "System.Console.dll"];
/// The major version of its runtime, and of the SDK whose compiler is used.
const VERSION: &str = "10";
/// An entry of the bundle's manifest has an offset, a size, a compressed size and a type before its name.
const FIELDS_BEFORE_NAME: usize = 25;
/// The runtime maps an assembly straight from the bundle.
const ALIGNMENT: usize = 4096;

/// A single-file application. Its manifest is the last thing in the file.
struct Bundle(Vec<u8>);

impl Bundle {
    /// Where the manifest's entry for a file begins.
    fn entry(&self, name: &str) -> Result<usize> {
        let counted = [&[u8::try_from(name.len())?], name.as_bytes()].concat();
        let position = self.0.windows(counted.len()).rposition(|bytes| bytes == counted);
        position.and_then(|at| at.checked_sub(FIELDS_BEFORE_NAME)).with_context(|| format!("{PACKAGE} has no {name}"))
    }

    fn extent(&self, name: &str) -> Result<Range<usize>> {
        let entry = self.entry(name)?;
        let field = |index: usize| self.0[entry + 8 * index..][..8].try_into().map(usize::from_le_bytes);
        ensure!(field(2)? == 0, "{name} is compressed");
        Ok(field(0)?..field(0)? + field(1)?)
    }

    fn file(&self, name: &str) -> Result<&[u8]> {
        self.0.get(self.extent(name)?).with_context(|| format!("{name} lies outside its bundle"))
    }

    fn replace(&mut self, name: &str, contents: &[u8]) -> Result<()> {
        let entry = self.entry(name)?;
        let offset = self.0.len().next_multiple_of(ALIGNMENT);
        self.0[entry..entry + 16].copy_from_slice(&[offset, contents.len()].map(usize::to_le_bytes).concat());
        self.0.resize(offset, 0);
        self.0.extend(contents);
        Ok(())
    }
}

fn download() -> Result<PathBuf> {
    let kept = cache()?.join(PACKAGE.replace('/', "-"));
    if !kept.exists() {
        let work = tempfile::tempdir_in(cache()?)?;
        let archive = output(command("npm").args(["pack", "--silent", PACKAGE]).current_dir(&work))?;
        run(command("tar").args(["-xzf", &archive, APPLICATION]).current_dir(&work))?;
        std::fs::rename(work.path().join(APPLICATION), &kept)?;
    }
    Ok(kept)
}

/// Compiles the program into `folder`, with its PDB.
fn compile(bundle: &Bundle, folder: &Path) -> Result<Vec<u8>> {
    run(command("bash").args(["scripts/build-samples", VERSION]))?;
    let dotnet = root().join("target/samples").join(VERSION).join("root");
    let is_that_sdk = |sdk: &std::fs::DirEntry| sdk.file_name().to_string_lossy().starts_with(VERSION);
    let sdk = std::fs::read_dir(dotnet.join("sdk"))?.flatten().find(is_that_sdk).context("there is no SDK")?;

    let work = tempfile::tempdir()?;
    let mut compiler = command(dotnet.join("dotnet"));
    compiler.env("DOTNET_SYSTEM_GLOBALIZATION_INVARIANT", "1").arg(sdk.path().join("Roslyn/bincore/csc.dll"));
    compiler.args(["-nologo", "-nostdlib", "-unsafe", "-optimize", "-debug:portable", "-warnaserror"]);
    for name in REFERENCES {
        let path = work.path().join(name);
        std::fs::write(&path, bundle.file(name)?)?;
        compiler.arg(format!("-reference:{}", path.display()));
    }
    let assembly = folder.join(ENTRY_ASSEMBLY);
    run(compiler.arg(format!("-out:{}", assembly.display())).arg("tests/packages/Leaks.cs"))?;
    let contents = std::fs::read(&assembly)?;
    std::fs::remove_file(assembly)?;
    Ok(contents)
}

/// Writes the program `shop` to `folder`.
pub fn build_program(folder: &Path) -> Result<()> {
    std::fs::create_dir_all(folder)?;
    let mut bundle = Bundle(std::fs::read(download()?)?);
    let assembly = compile(&bundle, folder)?;
    bundle.replace(ENTRY_ASSEMBLY, &assembly)?;
    let program = folder.join("shop");
    std::fs::write(&program, bundle.0)?;
    Ok(std::fs::set_permissions(program, Permissions::from_mode(0o755))?)
}
