//! Source lines for the methods that are read from outside.

use std::collections::HashMap;
use std::path::PathBuf;

use memsampler_facts::AddrRange;
use memsampler_process::{Process, TargetMemory};
use memsampler_symbolize::pdb::{Id, Pdb};

use super::assembly::{Assembly, MAX_WARNINGS, unusable_pdb_warning};
use super::map::{IlMap, MAX_CODE_BYTES, Version, block_starts, statements};
use crate::dotnet::clr::debug_info::DebugInfo;
use crate::dotnet::clr::modules::ModuleLayout;

const MAX_PDBS: usize = 4096;
const MAX_PDB_BYTES: usize = 64 << 20;
const METHOD_TOKEN: u32 = 0x0600_0000;

pub(super) struct Sources {
    process: Process,
    /// Whether a profiler may have the JIT compile a method from other IL than the PDB describes.
    pub has_profiler: bool,
    /// The PDBs that were looked for.
    pdbs: HashMap<Id, Option<Pdb>>,
    bytes: usize,
    unusable_pdbs: usize,
    /// The warnings that have not been taken yet.
    pub warnings: Vec<String>,
}

impl Sources {
    pub fn new(process: Process, has_profiler: bool) -> Self {
        Self { process, has_profiler, pdbs: HashMap::new(), bytes: 0, unusable_pdbs: 0, warnings: Vec::new() }
    }

    /// The file and the line at `address` in `code`, which was compiled from this row of this module.
    pub fn line(
        &mut self,
        memory: &dyn TargetMemory,
        layout: &ModuleLayout,
        (module, row): (u64, u32),
        code: &AddrRange,
        debug_info: DebugInfo,
        address: u64,
    ) -> Option<(String, u32)> {
        let pdb = self.pdb(memory, layout, module)?;
        let map = IlMap::new(Version::default(), debug_info.statement_starts(memory)?);
        let read_code = || {
            let size = code.end.checked_sub(code.start).filter(|&size| size <= MAX_CODE_BYTES.into())?;
            let mut bytes = vec![0; size as usize];
            memory.read_exact(code.start, &mut bytes).map(|()| bytes)
        };
        let parts = map.parts(&statements(pdb, METHOD_TOKEN | row), || block_starts(&read_code()?));
        let offset = address.checked_sub(code.start)?;
        let part = parts.iter().rfind(|part| u64::from(part.offset) <= offset)?;
        part.source.as_ref().map(|(file, line)| (file.to_string(), *line))
    }

    fn pdb(&mut self, memory: &dyn TargetMemory, layout: &ModuleLayout, module: u64) -> Option<&Pdb> {
        let image = layout.images(memory, module).into_iter().next()?;
        let (id, built_as) = image.pdb(memory)?;
        if !self.pdbs.contains_key(&id) && self.pdbs.len() < MAX_PDBS && self.bytes < MAX_PDB_BYTES {
            let assembly = Assembly::new(self.path_at(image.range.start), id, &built_as);
            let found = assembly.and_then(|assembly| assembly.find_pdb(&self.process));
            let pdb = found.and_then(|pdb| pdb.map_err(|cause| self.warn(&cause)).ok());
            self.bytes += pdb.as_ref().map_or(0, Pdb::weight);
            self.pdbs.insert(id, pdb);
        }
        self.pdbs.get(&id)?.as_ref()
    }

    fn warn(&mut self, cause: &str) {
        self.unusable_pdbs += 1;
        if self.unusable_pdbs <= MAX_WARNINGS {
            self.warnings.push(unusable_pdb_warning(cause));
        }
    }

    /// The file that is mapped at `address`, beside which the PDB is sought. That may be a single-file program.
    fn path_at(&self, address: u64) -> PathBuf {
        let mappings = self.process.maps().unwrap_or_default();
        let mapping = mappings.iter().find(|mapping| mapping.contains(address) && !mapping.is_anonymous());
        mapping.map(|mapping| self.process.path_of(mapping)).unwrap_or_default()
    }
}
