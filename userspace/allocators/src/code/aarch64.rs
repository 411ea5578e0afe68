//! The jumps, calls and returns of AArch64, whose instructions are all four bytes long.

use memsampler_disasm::aarch64;

use super::{Flow, Operand};

const RET: u32 = 0xd65f_03c0;
const BTI: u32 = 0xd503_241f;
const BL: u32 = 0b10_0101;
const BR_X17: u32 = 0xd61f_0220;

/// The first instruction of `bytes`, and its size. A stub that jumps to an import counts as one.
pub(super) fn decode(bytes: &[u8], address: u64) -> Option<(Flow, u64)> {
    let words: Vec<u32> = aarch64::instructions(bytes).take(4).collect();
    let word = *words.first().filter(|_| address.is_multiple_of(4))?;
    if let Some(slot) = stub_slot(&words, address) {
        return Some((Flow::Jump(Operand::Slot(slot)), 16));
    }
    let target = |distance| address.wrapping_add_signed(distance);
    let flow = match aarch64::Flow::of(word) {
        _ if word == RET => Flow::Return,
        _ if word & !0xc0 == BTI => Flow::Landing,
        aarch64::Flow::Jump(distance) => Flow::Jump(Operand::Address(target(distance))),
        aarch64::Flow::Branch(distance) => Flow::Branch(target(distance)),
        aarch64::Flow::Call if word >> 26 == BL => Flow::Call(Operand::Address(target(signed(word, 26) * 4))),
        aarch64::Flow::Call => Flow::Call(Operand::Computed),
        // The kernel cannot probe a return that authenticates its address.
        aarch64::Flow::Indirect(_) | aarch64::Flow::Return => Flow::Jump(Operand::Computed),
        aarch64::Flow::Next | aarch64::Flow::Trap => Flow::Next,
    };
    Some((flow, 4))
}

/// `adrp x16, page; ldr x17, [x16, offset]; add x16, x16, offset; br x17`.
fn stub_slot(words: &[u32], address: u64) -> Option<u64> {
    let &[adrp, load, _, BR_X17] = words else { return None };
    let pages = signed((adrp >> 5) << 2 | (adrp >> 29) & 3, 21);
    let slot = (address & !0xfff).wrapping_add_signed(pages << 12).wrapping_add(u64::from((load >> 10) & 0xfff) * 8);
    (adrp & 0x9f00_001f == 0x9000_0010 && load & 0xffc0_03ff == 0xf940_0211).then_some(slot)
}

/// The lowest `bits` of `field`, as a two's complement number.
fn signed(field: u32, bits: u32) -> i64 {
    i64::from(field) << (64 - bits) >> (64 - bits)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn flow(words: &[u32]) -> Flow {
        decode(&words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>(), 0x10_0100).unwrap().0
    }

    #[test]
    fn reads_each_kind_of_jump() {
        assert_eq!(flow(&[0x17ff_fffe]), Flow::Jump(Operand::Address(0x10_00f8)), "b");
        assert_eq!(flow(&[0x9400_0004]), Flow::Call(Operand::Address(0x10_0110)), "bl");
        assert_eq!(flow(&[0x54ff_ffc1]), Flow::Branch(0x10_00f8), "b.ne");
        assert_eq!(flow(&[0xb400_0060]), Flow::Branch(0x10_010c), "cbz");
        assert_eq!(flow(&[0x37ff_ffe0]), Flow::Branch(0x10_00fc), "tbnz");
        assert_eq!(flow(&[0xd63f_0020]), Flow::Call(Operand::Computed), "blr");
        assert_eq!(flow(&[0xd65f_0bff]), Flow::Jump(Operand::Computed), "retaa");
        assert_eq!(
            [flow(&[RET]), flow(&[0xd503_245f]), flow(&[0xd503_233f])],
            [Flow::Return, Flow::Landing, Flow::Next]
        );
        assert_eq!(flow(&[0xb000_0010, 0xf940_0611, 0x9100_2210, BR_X17]), Flow::Jump(Operand::Slot(0x10_1008)));
    }
}
