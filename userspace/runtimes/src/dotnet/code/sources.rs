//! Source lines for the methods that are read from outside.

use std::collections::HashMap;
use std::path::PathBuf;

use memsampler_process::{Process, TargetMemory};
use memsampler_symbolize::pdb::{Id, Pdb};

use super::assembly::Assembly;
use super::map::{IlMap, MAX_CODE_BYTES, block_starts, statements};
use crate::dotnet::clr::compiled::Body;
use crate::dotnet::clr::debug_info;
use crate::dotnet::clr::modules::ModuleLayout;

const MAX_PDBS: usize = 4096;
const MAX_PDB_BYTES: usize = 64 << 20;
const METHOD_TOKEN: u32 = 0x0600_0000;

pub(super) struct Sources {
    process: Process,
    /// The PDBs that were looked for.
    pdbs: HashMap<Id, Option<Pdb>>,
    bytes: usize,
}

impl Sources {
    pub fn new(process: Process) -> Self {
        Self { process, pdbs: HashMap::new(), bytes: 0 }
    }

    /// The file and the line at `address` in `body`, which was compiled from this row of this module.
    pub fn line(
        &mut self,
        memory: &dyn TargetMemory,
        layout: &ModuleLayout,
        (module, row): (u64, u32),
        body: &Body,
        address: u64,
    ) -> Option<(String, u32)> {
        let pdb = self.pdb(memory, layout, module)?;
        let map =
            IlMap::new((body.method, 0), debug_info::statement_starts(memory, layout.version(), body.debug_info)?);
        let read_code = || {
            let size = body.code.end - body.code.start;
            let mut code = vec![0; (size <= MAX_CODE_BYTES.into()).then_some(size)? as usize];
            memory.read_exact(body.code.start, &mut code).map(|()| code)
        };
        let parts = map.parts(&statements(pdb, METHOD_TOKEN | row), || block_starts(&read_code()?));
        let part = parts.iter().rfind(|part| u64::from(part.offset) <= address - body.code.start)?;
        part.source.as_ref().map(|(file, line)| (file.to_string(), *line))
    }

    fn pdb(&mut self, memory: &dyn TargetMemory, layout: &ModuleLayout, module: u64) -> Option<&Pdb> {
        let image = layout.images(memory, module).into_iter().next()?;
        let (id, built_as) = image.pdb(memory)?;
        if !self.pdbs.contains_key(&id) && self.pdbs.len() < MAX_PDBS && self.bytes < MAX_PDB_BYTES {
            let assembly = Assembly::new(self.path_at(image.range.start), id, &built_as);
            let pdb = assembly.and_then(|assembly| assembly.find_pdb(&self.process)?.ok());
            self.bytes += pdb.as_ref().map_or(0, Pdb::weight);
            self.pdbs.insert(id, pdb);
        }
        self.pdbs.get(&id)?.as_ref()
    }

    /// The file that is mapped at `address`, beside which the PDB is sought. That may be a single-file program.
    fn path_at(&self, address: u64) -> PathBuf {
        let mappings = self.process.maps().unwrap_or_default();
        let mapping = mappings.iter().find(|mapping| mapping.contains(address) && !mapping.is_anonymous());
        mapping.map(|mapping| self.process.path_of(mapping)).unwrap_or_default()
    }
}
