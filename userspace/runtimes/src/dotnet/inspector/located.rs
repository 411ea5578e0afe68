//! What is found once in each process, and then stays where it is.

use memsampler_process::TargetMemory;

use crate::dotnet::clr::assemblies::AssemblyList;
use crate::dotnet::clr::binary::Binary;
use crate::dotnet::clr::globals::Globals;
use crate::dotnet::clr::modules::ModuleLayout;
use crate::dotnet::collector::tables::Tables;

#[derive(Debug, Clone)]
pub(super) struct Located {
    pub globals: Globals,
    pub tables: Tables,
    pub modules: ModuleLayout,
    /// The heap can be measured and walked without it, but static fields then have no names.
    pub assemblies: Option<AssemblyList>,
}

impl Located {
    pub fn find(memory: &dyn TargetMemory, binary: &Binary) -> Option<Self> {
        let globals = Globals::find(memory, binary)?;
        let tables = Tables::find(memory, globals.gc_variables)?;
        let modules = ModuleLayout::find(memory, &globals)?;
        let assemblies = AssemblyList::find(memory, globals.app_domain, modules.core_library);
        Some(Self { globals, tables, modules, assemblies })
    }
}
