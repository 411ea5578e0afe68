//! Finds the native frames that belong amid the managed ones of a stack that the runtime took.
//!
//! The runtime's own frames are left out, as are those that start its threads. They have no names, and without them a
//! stack of managed code alone is the same whether or not a probe saw it.

use memsampler_process::FileId;
use memsampler_unwind::{RawFrame, RawStack};

/// Precompiled code tells the runtime of a call into native code by a call just before that. Only the loading of the
/// arguments lies between the two, which takes less than this many bytes.
const MAX_CALL_DISTANCE: u64 = 256;

/// What called one managed frame.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum CalledBy<'a> {
    /// The next managed frame, or the runtime.
    Managed,
    /// These frames, leaf first. They are native, or those of another runtime that the native code runs.
    Native(&'a [RawFrame]),
    /// Native code whose frames are not known.
    UnknownNative,
}

/// Says for each of the `managed` frames what called it. `is_callback` says which of them only native code calls. `copy`
/// is the whole stack at the same moment, which begins inside the runtime, and `native_file` gives the file of a
/// native frame.
pub(super) fn callers<'a>(
    managed: &RawStack,
    is_callback: &[bool],
    copy: Option<&'a RawStack>,
    native_file: impl Fn(RawFrame) -> Option<FileId>,
) -> Vec<CalledBy<'a>> {
    let is_native = |frame| native_file(frame).is_some();
    let runtime = copy.and_then(|copy| native_file(*copy.frames.first()?));
    let mut gaps = copy.map(|copy| gaps(managed, copy, is_native)).unwrap_or_default().into_iter();
    let called_by = |&is_callback: &bool| {
        // In an exception handler, the frames that threw and the handler's own method come before that method's callers.
        let gap = gaps.next().unwrap_or_default();
        let begins_run = |&index: &usize| is_native(gap[index]) && (index == 0 || !is_native(gap[index - 1]));
        let runs = (0..gap.len()).filter(begins_run);
        let of_library = runs.clone().find(|&index| native_file(gap[index]) != runtime);
        let of_runtime = || runs.clone().next_back().filter(|_| is_callback);
        match of_library.or_else(of_runtime) {
            Some(start) => CalledBy::Native(&gap[start..]),
            None if is_callback => CalledBy::UnknownNative,
            None => CalledBy::Managed,
        }
    };
    is_callback.iter().map(called_by).collect()
}

/// The frames of `copy` between each managed frame and the next, and then those after the last. The list ends where the
/// two stacks cease to agree.
fn gaps<'a>(managed: &RawStack, copy: &'a RawStack, is_native: impl Fn(RawFrame) -> bool) -> Vec<&'a [RawFrame]> {
    let mut gaps = Vec::new();
    let mut rest = &copy.frames[..];
    for (depth, frame) in managed.frames.iter().enumerate() {
        let is_same = |&index: &usize| {
            let distance = rest[index].address.wrapping_sub(frame.address);
            let calls_native = index > 0 && is_native(rest[index - 1]) && !is_native(rest[index]);
            distance == 0 || (calls_native && frame.image.is_some() && distance < MAX_CALL_DISTANCE)
        };
        let Some(index) = (0..rest.len()).find(is_same) else { return gaps };
        gaps.extend((depth > 0).then_some(&rest[..index]));
        rest = &rest[index + 1..];
    }
    gaps.extend((managed.whole && copy.whole).then_some(rest));
    gaps
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each letter is a frame, leaf first. Capitals are managed, `r` is the runtime's, and the rest is a library's.
    fn stack(letters: &str) -> RawStack {
        let frames =
            letters.trim_end_matches('.').bytes().map(|letter| RawFrame { address: letter.into(), image: None });
        RawStack { frames: frames.collect(), whole: !letters.ends_with('.') }
    }

    /// `C` is a callback, and `?` in the result stands for unknown native code.
    fn merged(managed: &str, copy: Option<&str>) -> String {
        let letter = |frame: &RawFrame| char::from(frame.address as u8);
        let file = |frame| {
            let inode = u64::from(letter(&frame) == 'r');
            letter(&frame).is_lowercase().then_some(FileId { device: 0, inode })
        };
        let managed = stack(managed);
        let copy = copy.map(stack);
        let is_callback: Vec<bool> = managed.frames.iter().map(|frame| letter(frame) == 'C').collect();
        let text = |(frame, caller): (&RawFrame, CalledBy<'_>)| match caller {
            CalledBy::Managed => letter(frame).to_string(),
            CalledBy::Native(frames) => [frame].into_iter().chain(frames).map(letter).collect(),
            CalledBy::UnknownNative => format!("{}?", letter(frame)),
        };
        managed.frames.iter().zip(callers(&managed, &is_callback, copy.as_ref(), file)).map(text).collect()
    }

    #[test]
    fn a_library_s_frames_go_between_and_above_the_managed_ones() {
        assert_eq!(merged("ACPCPM", Some("rrACabPCcPMrrh")), "ACabPCcPM");
        assert_eq!(merged("AC", Some("rACabt")), "ACabt");
        assert_eq!(merged("CP", Some("rCaXbPr")), "CaXbP");
        // A method that could not be read any more, and a callback from the runtime's own file.
        assert_eq!(merged("AP", Some("rAabPr")), "AabP");
        assert_eq!(merged("C", Some("rCrt")), "Crt");
    }

    #[test]
    fn only_precompiled_code_may_be_a_little_further_on_and_only_in_a_call_of_native_code() {
        let agrees = |image, copy: &str| {
            let managed = RawStack { frames: vec![RawFrame { address: b'P'.into(), image }], whole: true };
            !gaps(&managed, &stack(copy), |frame| frame.address >= b'a'.into()).is_empty()
        };
        assert!(agrees(Some(0), "rQ"));
        assert!(!agrees(None, "rQ") && !agrees(Some(0), "rAQ") && !agrees(Some(0), "rO"));
    }

    #[test]
    fn the_runtime_s_frames_and_those_that_threw_stay_out() {
        assert_eq!(merged("ABM", Some("rArrBMrh")), "ABM");
        assert_eq!(merged("HM", Some("rHrrTXMrh")), "HM");
        assert_eq!(merged("CP", Some("rCrrTXabPr")), "CabP");
    }

    #[test]
    fn what_the_copy_does_not_show_is_marked() {
        assert_eq!(merged("ACPM", None), "AC?PM");
        assert_eq!(merged("ACPM", Some("rBCabPMr")), "AC?PM");
        assert_eq!(merged("CPCPM", Some("rCaPCb.")), "CaPC?PM");
        assert_eq!(merged("AC", Some("rACa.")), "AC?");
        assert_eq!(merged("AC.", Some("rACaPMr")), "AC?");
    }
}
