//! Where one build of V8 keeps what names a frame. Places are indices of words, unless they are called offsets.

use memsampler_facts::frame_recipe::CodeIdentity;

use super::translations;
use crate::v8::binary::Binary;
use crate::v8::words::WORD;

/// The versions of V8 in Node 18 to 24.
const KNOWN_VERSIONS: std::ops::RangeInclusive<(u32, u32)> = (10, 2)..=(13, 6);

pub(super) struct Fields {
    pub types: InstanceTypes,
    /// In a `SharedFunctionInfo`.
    pub script: usize,
    /// A function's number within its script, and its script's number. Neither changes when they move.
    pub identity: CodeIdentity,
    /// In a `Script`.
    pub source: usize,
    pub script_name: usize,
    pub line_offset: usize,
    pub script_id: usize,
    /// In a `BytecodeArray`.
    pub bytecode_positions: usize,
    pub bytecode_offset: u64,
    pub code: CodeFields,
    /// In the deoptimization data of optimized code.
    pub literals: usize,
    pub optimized_function: usize,
    pub inlining_positions: usize,
    pub first_point: usize,
    pub knows_translations: bool,
}

pub(super) struct InstanceTypes {
    pub shared_info: u16,
    pub script: u16,
    pub bytecode: u16,
    pub interpreter_data: u16,
    pub code: u16,
    /// What holds the instructions. In Node 18 that is the `Code` itself.
    pub instructions: u16,
}

/// The fields of a `Code`.
pub(super) struct CodeFields {
    /// The bytecode of baseline code, or the deoptimization data of optimized code.
    pub data: usize,
    pub positions: usize,
    pub start: CodeStart,
    pub flags_offset: u64,
    pub size_offset: u64,
    /// The kind in its flags that baseline code has. Those of optimized code are higher.
    pub baseline_kind: u32,
    pub kind_mask: u32,
}

pub(super) enum CodeStart {
    /// The instructions follow at this offset.
    Within(u64),
    /// This word points to them.
    Apart(usize),
}

impl Fields {
    /// V8 exports most of these. The others lie at a fixed distance from one that it does.
    pub fn new(binary: &Binary) -> Option<Self> {
        KNOWN_VERSIONS.contains(&binary.version).then_some(())?;
        let number = |name: &str| u8::try_from(binary.constants.get(name)?).ok().map(u16::from);
        let place = |name: &str| Some(usize::from(number(name)?) / WORD as usize);
        let instance_type = |name: &str| u16::try_from(binary.constants.get(name)?).ok();
        let code = instance_type("CODE_TYPE")?;
        let types = InstanceTypes {
            shared_info: instance_type("SHARED_FUNCTION_INFO_TYPE")?,
            script: instance_type("SCRIPT_TYPE")?,
            bytecode: instance_type("BYTECODE_ARRAY_TYPE")?,
            interpreter_data: instance_type("INTERPRETER_DATA_TYPE")?,
            code,
            instructions: instance_type("INSTRUCTION_STREAM_TYPE").unwrap_or(code),
        };
        let script =
            number("SharedFunctionInfo::script").or_else(|| number("SharedFunctionInfo::script_or_debug_info"))?;
        let number_in_script = number("SharedFunctionInfo::flags")? + 4;
        let script_id = place("Script::line_ends")? + 1;
        // A small integer is in the upper half of its word, and the reference to the script has a tag of one.
        let behind_pointer = 8 * script_id as u16 + 4 - 1;
        // An array has two words before its elements. Node 18 does not export these indices.
        let element = |name: &str, default: u16| 2 + usize::from(number(name).unwrap_or(default));
        let inlining_positions = element("DeoptimizationDataInliningPositionsIndex", 7);
        let wrapped_function = number("DeoptimizationDataWrappedSharedFunctionInfoIndex");
        Some(Self {
            script: usize::from(script) / WORD as usize,
            identity: CodeIdentity { fields: [number_in_script; 3], pointer: script, behind_pointer },
            source: place("Script::source")?,
            script_name: place("Script::name")?,
            line_offset: place("Script::name")? + 1,
            script_id,
            bytecode_positions: place("BytecodeArray::wrapper").map_or(4, |wrapper| wrapper + 1),
            bytecode_offset: number("BytecodeArray::data")?.into(),
            code: CodeFields::new(&number, types.instructions == types.code)?,
            literals: element("DeoptimizationDataLiteralArrayIndex", 2),
            optimized_function: element("DeoptimizationDataSharedFunctionInfoIndex", wrapped_function.unwrap_or(6)),
            inlining_positions,
            // Three numbers lie between.
            first_point: inlining_positions + 4,
            knows_translations: binary.version == translations::VERSION,
            types,
        })
    }
}

impl CodeFields {
    fn new(number: &dyn Fn(&str) -> Option<u16>, holds_instructions: bool) -> Option<Self> {
        // The wrapper, where there is one, follows the positions.
        let positions = number("Code::wrapper").map_or(Some(24), |wrapper| wrapper.checked_sub(8))?;
        // Node 20 exports none of the following.
        let start = number("Code::instruction_start").unwrap_or(positions + 16);
        let flags = number("Code::flags").unwrap_or(start + 8);
        let size = number("Code::instruction_size").unwrap_or(flags + 8);
        let place = |offset: u16| usize::from(offset) / WORD as usize;
        Some(Self {
            data: place(positions).checked_sub(1)?,
            positions: place(positions),
            start: if holds_instructions { CodeStart::Within(start.into()) } else { CodeStart::Apart(place(start)) },
            flags_offset: flags.into(),
            size_offset: size.into(),
            baseline_kind: number("CodeKindBaseline")?.into(),
            kind_mask: number("CodeKindFieldMask")?.into(),
        })
    }
}
