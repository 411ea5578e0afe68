//! The events about methods and modules. The live session and the rundown share their layouts.

use memsampler_facts::runtime::Code;

use super::assembly::Assembly;
use super::lines::Body;
use super::map::IlMap;
use crate::api::cursor::Cursor;
use crate::dotnet::names;

pub(crate) const METHOD_LOAD: u32 = 143;
pub(crate) const METHOD_UNLOAD: u32 = 144;
pub(crate) const MODULE_LOAD: u32 = 152;
pub(crate) const MODULE_UNLOAD: u32 = 153;
pub(crate) const READY_TO_RUN_ENTRY: u32 = 159;
pub(crate) const IL_MAP: u32 = 190;

const MODULE_IS_DYNAMIC: u32 = 0x4;

pub(crate) struct Method {
    pub(super) body: Body,
    pub(super) code: Code,
}

impl Method {
    pub fn decode(payload: &[u8], time: u64) -> Option<Self> {
        let mut fields = Cursor::new(payload);
        let method = fields.u64()?;
        let module = fields.u64()?;
        let start = fields.u64()?;
        let size = fields.u32()?;
        let token = fields.u32()?;
        let _flags = fields.u32()?;
        let name = names::method(&fields.string()?, &fields.string()?, &fields.string()?);
        // A method's first compilation comes in an older form of the event, which leaves this out.
        let compilation = fields.skip(2).and_then(Cursor::u64).unwrap_or(0);
        let body = Body { version: (method, compilation), module, token, time, start, size };
        Some(Self { body, code: name.into_code(time, start, Some(size)) })
    }
}

pub(crate) struct Module {
    pub(super) id: u64,
    /// Whether the program generated the module at run time.
    pub(super) is_dynamic: bool,
    pub(super) assembly: Option<Assembly>,
}

impl Module {
    pub fn decode(payload: &[u8]) -> Option<Self> {
        let mut fields = Cursor::new(payload);
        let id = fields.u64()?;
        let _assembly = fields.u64()?;
        let flags = fields.u32()?;
        Some(Self {
            id,
            is_dynamic: flags & MODULE_IS_DYNAMIC != 0,
            assembly: fields.skip(4).and_then(Assembly::decode),
        })
    }
}

/// An event of the live session.
pub(crate) enum Change {
    Loaded(Method),
    Unloaded(Method),
    Mapped(IlMap),
    /// Precompiled code was used for the first time.
    Entered(Code),
    /// A module was loaded or unloaded. This replaces whatever its id referred to before.
    Module(Module),
}

impl Change {
    pub(super) fn decode(id: u32, payload: &[u8], time: u64) -> Option<Self> {
        match id {
            METHOD_LOAD => Method::decode(payload, time).map(Self::Loaded),
            METHOD_UNLOAD => Method::decode(payload, time).map(Self::Unloaded),
            IL_MAP => IlMap::decode(payload).map(Self::Mapped),
            MODULE_LOAD => Module::decode(payload).map(Self::Module),
            MODULE_UNLOAD => {
                Some(Self::Module(Module { is_dynamic: false, assembly: None, ..Module::decode(payload)? }))
            }
            _ => {
                let mut fields = Cursor::new(payload);
                let _method = fields.u64()?;
                let name = names::method(&fields.string()?, &fields.string()?, &fields.string()?);
                Some(Self::Entered(name.into_code(time, fields.u64()?, None)))
            }
        }
    }
}
