//! Spells a method's parameters as the runtime's events do. The encoding is that of ECMA-335 II.23.2.

use memsampler_symbolize::pdb::Bytes;

const IS_GENERIC: u32 = 0x10;
const MAX_DEPTH: usize = 16;
/// The events give only the address of a type that a dynamic method's signature points to.
const UNNAMED: &str = "pMT: 0";

/// Gives the name of a type from its `TypeDefOrRefOrSpecEncoded`.
type TypeName<'a> = &'a dyn Fn(u32) -> Option<String>;

/// The parameter list, such as `(int32,class System.String[])`.
pub(super) fn parameters(signature: &[u8], type_name: TypeName<'_>) -> Option<String> {
    let (_result, parameters) = Reader { bytes: Bytes(signature), type_name }.method(MAX_DEPTH)?;
    Some(parameters)
}

/// The same for a signature that has its length in front.
pub(super) fn parameters_in_blob(blob: &[u8], type_name: TypeName<'_>) -> Option<String> {
    let mut bytes = Bytes(blob);
    let _length = bytes.unsigned()?;
    parameters(bytes.0, type_name)
}

struct Reader<'a> {
    bytes: Bytes<'a>,
    type_name: TypeName<'a>,
}

impl Reader<'_> {
    /// Gives the result and the parameter list.
    fn method(&mut self, depth: usize) -> Option<(String, String)> {
        if self.bytes.number(1)? & IS_GENERIC != 0 {
            let _type_parameters = self.bytes.unsigned()?;
        }
        let count = self.bytes.unsigned()?;
        let result = self.one_type(depth)?;
        Some((result, format!("({})", self.list(count, depth)?)))
    }

    fn list(&mut self, count: u32, depth: usize) -> Option<String> {
        Some((0..count).map(|_| self.one_type(depth)).collect::<Option<Vec<_>>>()?.join(","))
    }

    fn one_type(&mut self, depth: usize) -> Option<String> {
        let depth = depth.checked_sub(1)?;
        Some(match self.bytes.number(1)? {
            0x0f => self.one_type(depth)? + "*",
            0x10 => self.one_type(depth)? + "&",
            0x11 | 0x12 => (self.type_name)(self.bytes.unsigned()?).unwrap_or_else(|| UNNAMED.to_owned()),
            0x13 => format!("!{}", self.bytes.unsigned()?),
            0x14 => self.array(depth)?,
            0x15 => {
                let definition = self.one_type(depth)?;
                let count = self.bytes.unsigned()?;
                format!("{definition}<{}>", self.list(count, depth)?)
            }
            0x1b => self.method(depth).map(|(result, parameters)| format!("fnptr {result}{parameters}"))?,
            0x1d => self.one_type(depth)? + "[]",
            0x1e => format!("!!{}", self.bytes.unsigned()?),
            // A modifier, which C# does not show.
            0x1f | 0x20 => self.bytes.unsigned().and_then(|_| self.one_type(depth))?,
            0x21 => self.bytes.take(8).map(|_| UNNAMED.to_owned())?,
            kind => primitive(kind)?.to_owned(),
        })
    }

    fn array(&mut self, depth: usize) -> Option<String> {
        const MAX_RANK: u32 = 32;
        let element = self.one_type(depth)?;
        let rank = self.bytes.unsigned()?.clamp(1, MAX_RANK);
        for _sizes_and_then_lower_bounds in 0..2 {
            for _ in 0..self.bytes.unsigned()? {
                self.bytes.unsigned()?;
            }
        }
        Some(format!("{element}[{}]", ",".repeat(rank as usize - 1)))
    }
}

fn primitive(kind: u32) -> Option<&'static str> {
    Some(match kind {
        0x01 => "System.Void",
        0x02 => "System.Boolean",
        0x03 => "System.Char",
        0x04 => "System.SByte",
        0x05 => "System.Byte",
        0x06 => "System.Int16",
        0x07 => "System.UInt16",
        0x08 => "System.Int32",
        0x09 => "System.UInt32",
        0x0a => "System.Int64",
        0x0b => "System.UInt64",
        0x0c => "System.Single",
        0x0d => "System.Double",
        0x0e => "System.String",
        0x16 => "typedref",
        0x18 => "System.IntPtr",
        0x19 => "System.UIntPtr",
        0x1c => "System.Object",
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn spells_generics_arrays_and_references() {
        let signature = [0x30, 1, 3, 0x01, 0x15, 0x12, 9, 1, 0x1e, 0, 0x14, 0x08, 2, 0, 1, 0, 0x1f, 5, 0x10, 0x0e];
        let spelled = parameters(&signature, &|token| Some(format!("T{token}`1")));
        assert_eq!(spelled.unwrap(), "(T9`1<!!0>,System.Int32[,],System.String&)");
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn garbage_gives_no_more_than_its_bytes_can_name(bytes in prop::collection::vec(0..0x24u8, 0..64)) {
            prop_assert!(parameters(&bytes, &|_| None).unwrap_or_default().len() <= 34 * bytes.len());
        }
    }
}
