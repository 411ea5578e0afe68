//! A loaded assembly, and the search for its PDB in the target's file system.

use std::collections::BTreeSet;
use std::path::PathBuf;

use memsampler_facts::text::printable;
use memsampler_process::Process;
use memsampler_symbolize::pdb::{Id, Pdb};

use crate::api::cursor::Cursor;
use crate::api::environment::linked_path;
use crate::dotnet::locate;

const MAX_PATH: usize = 4096;
/// The most assemblies that are checked for a PDB. A large service has about a thousand.
const MAX_SEARCHED: usize = 4096;
/// The most warnings about missing lines.
pub(super) const MAX_WARNINGS: usize = 4;

/// An assembly that was compiled with a PDB.
pub(crate) struct Assembly {
    path: PathBuf,
    /// The runtime reads the PDB's name and id from the loaded image, so they are right even if the file has been
    /// replaced since.
    pdb_name: String,
    pdb_id: Id,
}

impl Assembly {
    /// Decodes the fields of a module event from the path onwards.
    pub fn decode(fields: &mut Cursor) -> Option<Self> {
        let path = fields.string()?;
        let _native_path = fields.string()?;
        let pdb_id: Id = fields.skip(2)?.bytes(16)?.try_into().ok()?;
        let _age = fields.u32()?;
        Self::new(path.into(), pdb_id, &fields.string()?)
    }

    /// `built_as` is the PDB's path as the compiler saw it.
    pub fn new(path: PathBuf, pdb_id: Id, built_as: &str) -> Option<Self> {
        let pdb_name = built_as.rsplit(['/', '\\']).next()?.to_owned();
        let length = path.as_os_str().len();
        let is_usable = pdb_id != Id::default() && length + pdb_name.len() < MAX_PATH && length > 0;
        is_usable.then_some(Self { path, pdb_name, pdb_id })
    }

    pub fn weight(&self) -> usize {
        self.path.as_os_str().len() + self.pdb_name.len() + 2 * size_of::<Self>()
    }

    /// Looks for the PDB inside the assembly and beside it. Returns `None` if there is none, and an explanation if
    /// there is one that cannot be used.
    pub fn find_pdb(&self, process: &Process) -> Option<Result<Pdb, String>> {
        // An assembly inside a single-file program has only a name.
        let path =
            if self.path.is_absolute() { self.path.clone() } else { program(process)?.with_file_name(&self.path) };
        let embedded = process.open_file(&path).ok().and_then(|file| Pdb::embedded_in(&file, self.pdb_id));
        let embedded = embedded.map(|pdb| pdb.map_err(|error| format!("the PDB in {} {error}", path.display())));
        let beside = BTreeSet::from([path.with_extension("pdb"), path.with_file_name(&self.pdb_name)]);
        let beside = beside.into_iter().filter_map(|path| {
            let pdb = Pdb::read(&process.open_file(&path).ok()?, self.pdb_id);
            Some(pdb.map_err(|error| format!("{} {error}", path.display())))
        });
        let mut refusal = None;
        for found in embedded.into_iter().chain(beside) {
            if found.is_ok() {
                return Some(found);
            }
            refusal.get_or_insert(found);
        }
        refusal
    }
}

pub(super) fn no_lines_warning(cause: &str) -> String {
    printable(format!("some .NET methods have no line numbers: {cause}"))
}

/// `cause` is what [`Assembly::find_pdb`] gave.
pub(super) fn unusable_pdb_warning(cause: &str) -> String {
    no_lines_warning(&format!("{cause}; deploy the portable PDB that was built with the running assembly"))
}

fn program(process: &Process) -> Option<PathBuf> {
    linked_path(process, "exe")
}

/// Whether any assembly that is loaded now seems to have a PDB. The runtime maps each one's file.
pub(crate) fn any_has_pdb(process: &Process) -> bool {
    let mappings = locate::mapped_assemblies(process);
    let assemblies: Vec<PathBuf> = mappings.iter().take(MAX_SEARCHED).map(|mapping| process.path_of(mapping)).collect();
    let single_file = program(process).map(|program| PathBuf::from(format!("{}.pdb", program.display())));
    let mut beside = single_file.into_iter().chain(assemblies.iter().map(|path| path.with_extension("pdb")));
    beside.any(|path| process.open_file(&path).is_ok())
        || assemblies
            .iter()
            .any(|path| process.open_file(path).is_ok_and(|file| memsampler_symbolize::pdb::has_embedded(&file)))
}
