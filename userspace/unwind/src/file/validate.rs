//! Checks an unwind table for what framehop would never finish: it runs a table's expressions with no bound on their steps.

use std::ops::Range;
use std::sync::Arc;

use gimli::{
    BaseAddresses, CallFrameInstruction, CallFrameInstructionIter, CieOrFde, EhFrame, EhFrameHdr, EhFrameOffset,
    Encoding, EndianSlice, FrameDescriptionEntry, LittleEndian, Operation, UnwindSection, Vendor,
};

/// A part of a file, and its addresses in the file's own headers.
pub(super) type Section = (Range<u64>, Arc<[u8]>);
type Bytes<'a> = EndianSlice<'a, LittleEndian>;

/// This bounds the entry of one function, which is read again for each address in it.
const MAX_ENTRY_BYTES: usize = 1 << 20;
/// Entries share their common parts, and an index can list one many times.
const MAX_READINGS: usize = 16;

/// Whether every entry that a look-up can reach is safe to run. With an index, those are the ones that it lists.
pub(super) fn is_safe_to_run(frames: &Section, index: Option<&Section>) -> bool {
    let mut table = EhFrame::new(&frames.1, LittleEndian);
    table.set_address_size(8);
    // This knows one more instruction than the default.
    table.set_vendor(Vendor::AArch64);
    let bases = BaseAddresses::default().set_eh_frame(frames.0.start).set_text(0).set_got(0);
    let bases = bases.set_eh_frame_hdr(index.map_or(0, |index| index.0.start));
    let mut validator = Validator { table, bases: &bases, budget: MAX_READINGS * frames.1.len() };
    match index {
        Some(index) => validator.listed(&index.1).is_some(),
        None => validator.all().is_some(),
    }
}

struct Validator<'a> {
    table: EhFrame<Bytes<'a>>,
    bases: &'a BaseAddresses,
    budget: usize,
}

impl<'a> Validator<'a> {
    fn all(&mut self) -> Option<()> {
        let table = self.table;
        let mut entries = table.entries(self.bases);
        while let Some(entry) = entries.next().ok()? {
            if let CieOrFde::Fde(partial) = entry {
                self.check(&partial.parse(EhFrame::cie_from_offset).ok()?)?;
            }
        }
        Some(())
    }

    fn listed(&mut self, index: &[u8]) -> Option<()> {
        let index = EhFrameHdr::new(index, LittleEndian).parse(self.bases, 8).ok()?;
        let start = index.eh_frame_ptr().direct().ok()?;
        let list = index.table()?;
        let mut entries = list.iter(self.bases);
        while let Some((_, entry)) = entries.next().ok()? {
            let offset = EhFrameOffset(entry.direct().ok()?.checked_sub(start)?.try_into().ok()?);
            self.check(&self.table.fde_from_offset(self.bases, offset, EhFrame::cie_from_offset).ok()?)?;
        }
        Some(())
    }

    fn check(&mut self, entry: &FrameDescriptionEntry<Bytes<'a>>) -> Option<()> {
        let common = entry.cie();
        let bytes = entry.entry_len() + entry.cie().entry_len();
        self.budget = self.budget.checked_sub(bytes).filter(|_| bytes <= MAX_ENTRY_BYTES)?;
        let parts = [common.instructions(&self.table, self.bases), entry.instructions(&self.table, self.bases)];
        parts.into_iter().all(|part| !self.has_jump(part, common.encoding())).then_some(())
    }

    /// Whether an expression has a jump, which compilers never write. Even a jump forwards could land on another, hidden in an operand.
    fn has_jump(&self, mut instructions: CallFrameInstructionIter<'_, Bytes<'a>>, encoding: Encoding) -> bool {
        use CallFrameInstruction::{DefCfaExpression, Expression, ValExpression};
        std::iter::from_fn(|| instructions.next().ok()?).any(|instruction| {
            let (DefCfaExpression { expression } | Expression { expression, .. } | ValExpression { expression, .. }) =
                instruction
            else {
                return false;
            };
            expression.get(&self.table).is_ok_and(|expression| {
                let mut operations = expression.operations(encoding);
                std::iter::from_fn(|| operations.next().ok()?)
                    .any(|operation| matches!(operation, Operation::Bra { .. } | Operation::Skip { .. }))
            })
        })
    }
}
